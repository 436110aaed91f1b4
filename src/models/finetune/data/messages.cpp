#include "models/finetune/data/messages.h"

#include <map>

#include "base/error.h"
#include "base/text.h"

namespace einloom::models {
namespace {

/// ShareGPT's role for an assistant's message that is a tool call.
constexpr std::string_view calling_role = "function_call";

std::string usual_role(const std::string& written) {
  static const std::map<std::string, std::string, std::less<>> roles = {
      {"system", "system"},       {"developer", "system"},
      {"user", "user"},           {"human", "user"},
      {"assistant", "assistant"}, {"gpt", "assistant"},
      {"model", "assistant"},     {std::string(calling_role), "assistant"},
      {"tool", "tool"},           {"function", "tool"},
      {"observation", "tool"},    {"function_response", "tool"}};
  const auto found = roles.find(lower_case(written));
  if (found != roles.end()) return found->second;
  fail("its role is {:?}, but must be system, user, assistant or tool", written.substr(0, 40));
}

void append_line(std::string& text, const std::string& more) {
  text += (text.empty() ? "" : "\n") + more;
}

/// llama-server joins a list of parts with line ends.
void read_content(Fields& fields, Message& message) {
  const Fields::Names names = {"content", "value"};
  const OrderedJson* content = fields.peek(names);
  if (content == nullptr) return;
  const bool is_result =
      message.role == "tool" && content->is_structured() &&
      !(content->is_array() && !content->empty() && content->front().contains("text"));
  if (is_result) {
    message.content = fields.take(names)->dump();
  } else if (!content->is_array()) {
    message.content = *fields.take_text(names);
  } else {
    for (const OrderedJson& object : *fields.take(names)) {
      if (!object.is_object()) fail("a part of its \"content\" is not an object");
      Fields part(object);
      const bool thinks = part.take_text({"type"}) == "thinking";
      const std::optional<std::string> text = part.take_text({"text", "thinking"});
      if (!text) fail("a part of its \"content\" is not text, and only text can be trained on");
      append_line(thinks ? message.reasoning : message.content, *text);
    }
  }
}

ToolCall read_tool_call(const OrderedJson& object) {
  if (!object.is_object()) fail("a tool call must be an object, not a JSON {}", object.type_name());
  Fields call(object);
  const std::optional<OrderedJson> nested = call.take_structure({"function"});
  Fields function(nested ? *nested : object);
  const std::string name = function.take_text({"name"}).value_or("");
  if (name.empty()) fail("a tool call has no \"name\"");
  const OrderedJson arguments =
      function.take_structure({"arguments", "parameters"}).value_or(OrderedJson::object());
  if (!arguments.is_object()) fail("the \"arguments\" of a tool call must be an object");
  return {call.take_text({"id"}).value_or(""), name, arguments.dump()};
}

void add_tool_calls(const OrderedJson& calls, Message& message) {
  if (!calls.is_array()) return message.tool_calls.push_back(read_tool_call(calls));
  for (const OrderedJson& call : calls) message.tool_calls.push_back(read_tool_call(call));
}

/// Each trainer has its own word for a message that is only context.
bool is_marked_for_learning(Fields& fields, bool can_be_learned) {
  bool learned = can_be_learned;
  for (const char* key : {"weight", "train", "training", "loss", "loss_weight", "loss_scale"}) {
    const OrderedJson* value = fields.peek({key});
    if (value == nullptr) continue;
    const std::optional<bool> mark = as_mark(*value);
    if (!mark) fail("its {:?} must be 0, 1, false or true", key);
    if (can_be_learned || !*mark) fields.take({key});
    learned &= *mark;
  }
  if (const OrderedJson* detail = fields.peek({"train_detail"}); detail && !detail->empty())
    fail("it has \"train_detail\", but a message is learned whole or not at all");
  return learned;
}

Message read_message(const OrderedJson& object, std::set<std::string>& unused) {
  Fields fields(object);
  refuse_media(fields);
  const std::optional<std::string> role = fields.take_text({"role", "from"});
  if (!role) fail("it has no \"role\"");
  Message message{.role = usual_role(*role)};
  const bool has_content = fields.peek({"content", "value"}) != nullptr;
  if (lower_case(*role) != calling_role) {
    read_content(fields, message);
  } else if (const std::optional<OrderedJson> calls = fields.take_structure({"content", "value"})) {
    add_tool_calls(*calls, message);
  }

  if (message.role == "assistant") {
    for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
      if (message.reasoning.empty()) message.reasoning = fields.take_text({key}).value_or("");
    }
    for (const char* key : {"tool_calls", "function_call"}) {
      if (const auto calls = fields.take_structure({key})) add_tool_calls(*calls, message);
    }
  } else if (message.role == "tool") {
    message.tool_call_id = fields.take_text({"tool_call_id"}).value_or("");
    message.name = fields.take_text({"name"}).value_or("");
  }
  if (!has_content && message.tool_calls.empty()) fail("it has no \"content\"");
  message.learned = is_marked_for_learning(fields, message.role == "assistant");
  fields.list_unused(unused, "messages.");
  return message;
}

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

}  // namespace

void refuse_media(const Fields& fields) {
  for (const char* key : {"image", "images", "image_url", "audio", "audios", "video", "videos"}) {
    const OrderedJson* value = fields.peek({key});
    if (value != nullptr && holds_something(*value))
      fail("it has {:?}, and only text can be trained on", key);
  }
}

std::vector<Message> read_messages(const OrderedJson& list, std::set<std::string>& unused) {
  if (!list.is_array()) return {read_message(list, unused)};
  std::vector<Message> messages;
  for (const OrderedJson& object : list) {
    try {
      messages.push_back(read_message(object, unused));
    } catch (const Error& error) {
      fail("message {}: {}", messages.size() + 1, error.what());
    }
  }
  return messages;
}

std::string read_tools(const OrderedJson& list) {
  OrderedJson tools = OrderedJson::array();
  for (const OrderedJson& tool : list.is_array() ? list : OrderedJson::array({list})) {
    const OrderedJson& function = tool.contains("function") ? tool["function"] : tool;
    if (!function.contains("name") || !function["name"].is_string())
      fail("tool {} has no \"name\"", tools.size() + 1);
    tools.push_back({{"type", "function"}, {"function", function}});
  }
  return tools.empty() ? "" : tools.dump();
}

bool extract_inline_reasoning(Chat& chat) {
  constexpr std::string_view open = "<think>", close = "</think>";
  bool found = false;
  for (Message& message : chat.messages) {
    const std::string_view text = without_blanks(message.content);
    const std::size_t end = text.find(close);
    if (message.role != "assistant" || !message.reasoning.empty() || !text.starts_with(open) ||
        end == std::string_view::npos) {
      continue;
    }
    found = true;
    message.reasoning = without_blanks(text.substr(open.size(), end - open.size()));
    message.content = std::string(without_blanks(text.substr(end + close.size())));
  }
  return found;
}

}  // namespace einloom::models
