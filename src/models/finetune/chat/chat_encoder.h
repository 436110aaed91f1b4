// From a chat to the tokens that llama-server gives the model, and those that it should answer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/finetune/chat/chat_template.h"
#include "models/finetune/sequence.h"

namespace einloom::models {

struct EncodedChat {
  /// Turns share a sequence as long as each continues the one before. Some templates rewrite the
  /// past: they drop old reasoning, or move the system prompt.
  std::vector<Sequence> sequences;
  /// Why the template cannot carry this chat, and what the user can do.
  std::optional<std::string> refusal;
};

class ChatEncoder {
 public:
  ChatEncoder(const Tokenizer& tokenizer, const ChatTemplate& chat_template)
      : tokenizer_(tokenizer), renderer_(chat_template) {}

  /// Of the turns past `length` tokens, only the first and the last are encoded. Throws if the
  /// template fails whatever the chat.
  EncodedChat encode(const Chat& chat, std::int64_t length);

 private:
  const Tokenizer& tokenizer_;
  ChatRenderer renderer_;
};

/// The template in the Jinja file `path`, or without a path that of the tokenizer's file `model`,
/// whose source may be empty.
ChatTemplate find_chat_template(const Tokenizer& tokenizer, const std::string& model,
                                const std::string& path, const std::string& date);

}  // namespace einloom::models
