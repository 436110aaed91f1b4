// The text that a chat template puts around messages, found by rendering chats of placeholders.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/finetune/chat/chat_template.h"

namespace einloom::models {

/// Stands for the system message in a frame.
inline constexpr std::string_view system_placeholder = "EinloomSystem";

/// For chats in which the user and the assistant take turns.
struct ChatFrame {
  /// What precedes a message of the user. Some templates move the system message to the last.
  std::string before_only, before_first, before_middle, before_last;
  std::string before_assistant;
  /// What follows the user's last message.
  std::string ending;
  /// Whether this gives the template's prompt after several turns too.
  bool fits_long_chats = false;
};

/// Of chats with a system message, or without. Nothing if the template refuses them, or shows a
/// message twice or not at all.
std::optional<ChatFrame> find_chat_frame(ChatRenderer& renderer, bool with_system);

/// What the model writes around its reasoning and its answer.
struct ReplyFrame {
  std::string before_reasoning, after_reasoning;  // both or neither are empty
  std::string after_answer;
};

ReplyFrame find_reply_frame(ChatRenderer& renderer);

/// The turn of an assistant's message after `history`, unless the template refuses it.
std::optional<Turn> turn_after(ChatRenderer& renderer, std::vector<Message> history);

}  // namespace einloom::models
