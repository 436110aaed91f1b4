// Rendering chats as llama-server does, by Jinja2 in a process of its own.
#pragma once

#include <functional>
#include <span>

#include "models/finetune/records.h"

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

struct RenderedChat {
  std::vector<Turn> turns;  // one for each message that is learned
  std::string refusal;      // or why there are none
};

/// Calls `receive` for each chat, in order. Throws if the template is malformed, reaches outside
/// its sandbox, or runs too long.
void render_chats(const ChatTemplate& chat_template, std::span<const Record* const> chats,
                  const std::function<void(const Record&, const RenderedChat&)>& receive);

}  // namespace einloom::models
