// Rendering chats as llama-server does, by Jinja2 in a process of its own.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/finetune/chat/chat.h"
#include "models/finetune/python_process.h"

namespace einloom::models {

struct ChatTemplate {
  std::string path;  // of the file that it is from
  std::string source;
  std::string bos_token, eos_token;
  std::string date;         // for templates that state it, as 2025-01-31
  std::string tool_source;  // in place of `source` for chats with tools, unless it is empty
  /// The spellings of the tokens that stop generation, and of the control tokens.
  std::vector<std::string> stops, controls;
};

/// What the model is given before one of the assistant's messages, and what it should then write.
/// The reply ends with the spelling of a token that stops generation.
struct Turn {
  std::string prompt, reply;
};

struct RenderedTurn {
  Turn turn;
  std::optional<std::string> refusal;  // why the template gives none
};

/// Turns of which each continues the one before. Each `prompt` but the first is only what follows
/// the previous reply.
struct RenderedRun {
  std::vector<Turn> turns;
  std::optional<std::string> refusal;
};

class ChatRenderer {
 public:
  explicit ChatRenderer(const ChatTemplate& chat_template);

  /// The turn of the last message, which is the assistant's. Throws if the template is malformed,
  /// reaches outside its sandbox, or runs too long.
  RenderedTurn render(std::span<const Message> messages);
  /// The turn of the first of the messages `wanted`, and as many of the others as continue it. The
  /// time is in proportion to the text. `tools` is as in `Chat`. Throws as `render` does.
  RenderedRun render_run(std::span<const Message> messages, const std::string& tools,
                         std::span<const std::size_t> wanted);

 private:
  std::string path_;
  PythonProcess script_;
};

}  // namespace einloom::models
