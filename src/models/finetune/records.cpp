#include "models/finetune/records.h"

#include <einloom/files.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_depth.h"
#include "base/text.h"

namespace einloom::models {
namespace {

using Json = nlohmann::json;

constexpr std::string_view blank = " \t\n";
/// Parsed JSON may take tens of times the memory of its text.
constexpr std::size_t max_line_bytes = 16 << 20;

/// Exports of tables write null for the keys that a line lacks.
const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string string_at(const Json& object, const char* key) {
  const Json* value = find(object, key);
  if (value == nullptr) fail("it has no {:?}", key);
  if (!value->is_string()) fail("{:?} must be a string, not {}", key, value->type_name());
  return value->get<std::string>();
}

void refuse_tools(const Json& object, const char* key) {
  const Json* tools = find(object, key);
  if (tools != nullptr && !tools->empty()) fail("it has {:?}, but tools are not supported", key);
}

/// llama-server joins a list of parts with line ends.
std::string content_of(const Json& message) {
  const Json* parts = find(message, "content");
  if (parts == nullptr || !parts->is_array()) return string_at(message, "content");
  std::string content;
  for (const Json& part : *parts) {
    if (find(part, "text") == nullptr) fail("a part of its \"content\" is not text");
    content += (content.empty() ? "" : "\n") + string_at(part, "text");
  }
  return content;
}

Message read_message(const Json& object) {
  Message message{.role = string_at(object, "role")};
  if (message.role == "developer") message.role = "system";
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    fail("its role is {:.40?}, but must be system, user or assistant", message.role);
  }
  refuse_tools(object, "tool_calls");
  message.content = content_of(object);
  if (find(object, "reasoning_content") != nullptr) {
    message.reasoning = string_at(object, "reasoning_content");
  }
  const Json* weight = find(object, "weight");
  if (weight != nullptr && *weight != 0 && *weight != 1) fail("its \"weight\" must be 0 or 1");
  message.learned = message.role == "assistant" && (weight == nullptr || *weight == 1);
  return message;
}

std::vector<Message> read_messages(const Json& list) {
  if (!list.is_array()) fail("\"messages\" must be an array, not {}", list.type_name());
  std::vector<Message> messages;
  for (const Json& object : list) {
    try {
      messages.push_back(read_message(object));
    } catch (const Error& error) {
      fail("message {}: {}", messages.size() + 1, error.what());
    }
  }
  if (std::ranges::none_of(messages, &Message::learned)) {
    fail("it has no assistant message to learn from");
  }
  if (messages.front().learned) fail("it starts with the assistant, who has nothing to answer");
  return messages;
}

Json parse(std::string_view line) {
  if (line.size() > max_line_bytes) fail("it is past the limit of {} MiB", max_line_bytes >> 20);
  check_json_depth(line);
  try {
    return Json::parse(line);
  } catch (const Json::exception& error) {
    // The library's text starts with its own code and place, and quotes all that it has read.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const std::size_t column = cause.find("column ");
    cause.remove_prefix(column != std::string_view::npos ? column : cause.find(' ') + 1);
    fail("it is not JSON: {:.200}", cause);
  }
}

Record read_record(std::string_view line) {
  const Json object = parse(line);
  if (!object.is_object()) {
    fail("it is a JSON {}, but each line must be one object", object.type_name());
  }
  if (const Json* messages = find(object, "messages")) {
    refuse_tools(object, "tools");
    return {.kind = Record::Kind::chat, .messages = read_messages(*messages)};
  }
  const bool has_prompt = find(object, "prompt") != nullptr;
  const bool has_completion = find(object, "completion") != nullptr;
  if (find(object, "text") != nullptr && !(has_prompt && has_completion)) {
    return {.kind = Record::Kind::text, .text = string_at(object, "text")};
  }
  if (!has_prompt && !has_completion) {
    fail(R"(it needs "messages", "prompt" and "completion", or "text")");
  }
  return {.kind = Record::Kind::completion,
          .prompt = string_at(object, "prompt"),
          .text = string_at(object, "completion")};
}

std::string extension_of(const std::string& path) {
  return lower_case(path.substr(std::min(path.rfind('.'), path.size())));
}

/// `text` starts with no blank.
bool is_json_lines(const std::string& path, std::string_view text) {
  const std::string extension = extension_of(path);
  if (extension == ".csv" || extension == ".tsv") {
    fail("{}: it is a table. Convert it to JSON Lines, or name it .txt to train on it as text",
         path);
  }
  const bool named = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const bool spread = text.find('\n') != std::string_view::npos && text.starts_with('{');
  if (named && (text.starts_with('[') || spread) && Json::accept(text)) {
    fail(
        "{}: it is one JSON value. JSON Lines has an object on each line, which `jq -c '{}'` "
        "writes",
        path, spread ? "." : ".[]");
  }
  return named || text.starts_with("{\"") ||
         (text.starts_with('{') && Json::accept(text.substr(0, text.find('\n'))));
}

}  // namespace

void BadLines::add(std::int64_t line, std::string cause) {
  constexpr std::size_t most_shown = 10;
  ++count_;
  causes_.emplace(line, std::move(cause));
  if (causes_.size() > most_shown) causes_.erase(std::prev(causes_.end()));
}

void BadLines::check() const {
  if (count_ == 0) return;
  std::string list;
  for (const auto& [line, cause] : causes_) list += fmt::format("\n  line {}: {}", line, cause);
  if (causes_.size() < count_) list += fmt::format("\n  and {} more", count_ - causes_.size());
  fail("{}: it has {} bad line{}:{}", path_, count_, count_ == 1 ? "" : "s", list);
}

std::vector<Record> read_records(const std::string& path, BadLines& bad_lines) {
  const Array bytes = load_text(path);
  std::string_view text(reinterpret_cast<const char*>(bytes.bytes().data()), bytes.size());
  const std::size_t start = text.find_first_not_of(blank);
  if (start == std::string_view::npos) fail("{}: it is empty", path);
  text = text.substr(0, text.find_last_not_of(blank) + 1);
  if (!is_json_lines(path, text.substr(start))) {
    const std::size_t first_line = text.rfind('\n', start) + 1;
    return {{.kind = Record::Kind::plain_text, .text = std::string(text.substr(first_line))}};
  }

  std::vector<Record> records;
  for (std::int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(blank) == std::string_view::npos) continue;
    try {
      records.push_back(read_record(line));
      records.back().line = number;
    } catch (const Error& error) {
      bad_lines.add(number, error.what());
    }
  }
  return records;
}

}  // namespace einloom::models
