// Messages and tools, as OpenAI, ShareGPT and the trainers that follow them write these.
#pragma once

#include "models/finetune/chat/chat.h"
#include "models/finetune/data/fields.h"

namespace einloom::models {

/// A list of messages, or a single one. An assistant's message is learned unless it is marked
/// otherwise. The keys that were not used are added to `unused`.
std::vector<Message> read_messages(const OrderedJson& list, std::set<std::string>& unused);

/// For `Chat::tools`, from a list of tools or of bare functions.
std::string read_tools(const OrderedJson& list);

/// Throws if it has images, sound or video.
void refuse_media(const Fields& fields);

/// Moves a leading `<think>…</think>` of each of the assistant's messages to its reasoning. False
/// if there is none.
bool extract_inline_reasoning(Chat& chat);

}  // namespace einloom::models
