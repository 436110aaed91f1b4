// Rendering chats as llama-server does, by Jinja2 in a process of its own.
#pragma once

#include <optional>
#include <span>

#include "models/finetune/chat.h"
#include "models/finetune/python_process.h"

namespace einloom::models {

struct ChatTemplate {
  std::string path;  // of the file that it is from
  std::string source;
  std::string bos_token, eos_token;
  std::string date;  // for templates that state it, as 2025-01-31
};

/// What the model is given before one of the assistant's messages, and what it should then write.
struct Turn {
  std::string prompt, reply;
};

struct RenderedTurn {
  Turn turn;
  std::optional<std::string> refusal;  // why the template gives none
};

/// A turn takes time in proportion to all that came before it, so each is rendered only on request.
class ChatRenderer {
 public:
  explicit ChatRenderer(const ChatTemplate& chat_template);

  /// The turn of the last message, which is the assistant's. Throws if the template is malformed,
  /// reaches outside its sandbox, or runs too long.
  RenderedTurn render(std::span<const Message> messages);

 private:
  std::string path_;
  PythonProcess script_;
};

}  // namespace einloom::models
