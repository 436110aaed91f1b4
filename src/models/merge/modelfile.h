// Ollama's description of a model. Ollama does not use the Jinja template in a GGUF, but a Go
// template, and without one it guesses.
#pragma once

#include <string>

#include "models/finetune/chat/chat_template.h"
#include "models/finetune/tokenizer.h"
#include "storage/output.h"

namespace einloom::models {

extern const OutputKind modelfile_output;

struct Modelfile {
  std::string text;
  /// How its prompts differ from the chat template's, if they do.
  std::string caveat;
};

/// For the model called `file_name` in the same folder. Throws if no Go template can give the
/// prompt of a first turn.
Modelfile make_modelfile(const std::string& file_name, const Tokenizer& tokenizer,
                         const ChatTemplate& chat_template);

}  // namespace einloom::models
