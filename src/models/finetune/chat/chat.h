// A conversation, as llama-server's chat API has it.
#pragma once

#include <string>
#include <vector>

namespace einloom::models {

struct ToolCall {
  std::string id;  // may be empty
  std::string name;
  std::string arguments;  // a JSON object, with its keys in the data's order
};

struct Message {
  std::string role;  // system, user, assistant or tool
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  /// Of a tool's reply: the call that it answers, and the tool. Either may be empty.
  std::string tool_call_id, name;
  /// Whether it is an assistant's message that is more than context.
  bool learned = false;
};

struct Chat {
  /// At least one is learned, and the first is not.
  std::vector<Message> messages;
  /// A JSON array in OpenAI's form, or empty.
  std::string tools;
};

}  // namespace einloom::models
