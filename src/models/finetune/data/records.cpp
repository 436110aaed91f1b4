#include "models/finetune/data/records.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/finetune/data/messages.h"

namespace einloom::models {
namespace {

using Messages = std::vector<Message>;
/// A prompt or an answer, as a row has it.
using Part = std::variant<std::string, Messages>;

const Fields::Names chat_keys = {"messages", "conversations", "conversation"};
const Fields::Names prompt_keys = {"prompt", "instruction", "question", "query", "input"};
const Fields::Names answer_keys = {"completion", "response", "output", "answer"};
constexpr std::array<std::string_view, 4> starts_of_messages = {R"([{"role":)", R"([{"content":)",
                                                                "[{'role':", "[{'content':"};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\n") == text.npos; }

Messages as_messages(const Part& part, const std::string& role) {
  if (const auto* messages = std::get_if<Messages>(&part)) return *messages;
  return {{.role = role, .content = std::get<std::string>(part), .learned = role == "assistant"}};
}

bool say_the_same(const Message& a, const Message& b) {
  return a.role == b.role && a.content == b.content && a.reasoning == b.reasoning &&
         std::ranges::equal(a.tool_calls, b.tool_calls, [](const ToolCall& x, const ToolCall& y) {
           return x.name == y.name && x.arguments == y.arguments;
         });
}

/// A greeting answers nothing, so it is only context.
void check_chat(Chat& chat) {
  Messages& messages = chat.messages;
  const auto asks = std::ranges::find(messages, "user", &Message::role);
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    if (message == messages.begin() || (asks != messages.end() && message < asks))
      message->learned = false;
    if (message->learned && is_blank(message->content) && message->tool_calls.empty())
      fail("its answer is empty, so the model would learn to say nothing");
  }
  if (std::ranges::none_of(messages, &Message::learned))
    fail("it has no assistant message to learn from");
}

class RowReader {
 public:
  RowReader(const OrderedJson& row, const Columns& columns, std::set<std::string>& unused)
      : fields_(row), columns_(columns), unused_(unused) {
    for (const auto& [name, own_name] : columns) fields_.rename(own_name, name);
  }

  Record read() && {
    refuse_media(fields_);
    Record record = read_form();
    record.is_excluded = is_excluded(record);
    fields_.list_unused(unused_);
    return record;
  }

 private:
  bool has(Fields::Names names) const { return fields_.peek(names) != nullptr; }
  bool is_named(const std::string& name) const {
    return columns_.contains(name) && !columns_.at(name).empty();
  }

  Record read_form() {
    if (is_named("text")) return read_text();
    if (is_named("completion")) return read_answer();
    if (has({"chosen"}) || has({"rejected"})) return read_preference();
    if (has({"input_ids"})) return read_tokens();
    if (has(chat_keys)) {
      const std::string_view form = has({"messages"}) ? "chats" : "ShareGPT";
      return {form, in_context(take_chat())};
    }
    if (has({"text"}) && !(has(prompt_keys) && has(answer_keys))) return read_text();
    if (has(prompt_keys) || has(answer_keys)) return read_answer();
    std::vector<std::string> keys = fields_.keys();
    keys.resize(std::min<std::size_t>(keys.size(), 10));
    fail(R"(it needs "messages", "prompt" and "completion", or "text", but has {}. Name your own )"
         "columns, as with --columns prompt=NAME,completion=NAME",
         keys);
  }

  Record read_text() {
    const std::optional<std::string> text = fields_.take_text({"text"});
    if (!text) fail("it has no {:?}", columns_.at("text"));
    return {"text", Prose{*text}};
  }

  Messages take_chat() {
    return read_messages(fields_.take_structure(chat_keys).value_or(OrderedJson::array()), unused_);
  }

  /// A string, or messages. A table holds those as JSON text.
  Part take_part(Fields::Names names) {
    const OrderedJson* value = fields_.peek(names);
    if (value == nullptr) {
      const std::string name(*names.begin());
      fail("it has no {:?}", is_named(name) ? columns_.at(name) : name);
    }
    // pandas writes a list as Python does, which is no JSON and must not be learned as an answer.
    const bool is_listed_in_text =
        value->is_string() && std::ranges::any_of(starts_of_messages, [&](std::string_view start) {
          return value->get_ref<const std::string&>().starts_with(start);
        });
    const bool is_message = value->contains("role") || value->contains("from");
    if (!value->is_array() && !is_message && !is_listed_in_text) return *fields_.take_text(names);
    return read_messages(fields_.take_structure(names).value_or(OrderedJson::array()), unused_);
  }

  /// Alpaca's `input`, and Dolly's `context`, follow the instruction. A `prompt` may hold them
  /// already.
  Part take_prompt() {
    const bool input_is_prompt = fields_.peek(prompt_keys) == fields_.peek({"input"});
    Part prompt = take_part(prompt_keys);
    auto* text = std::get_if<std::string>(&prompt);
    if (text == nullptr || input_is_prompt) return prompt;
    const std::string input = fields_.take_text({"input", "context"}).value_or("");
    const bool is_included = has({"prompt"}) && text->find(input) != std::string::npos;
    if (!is_blank(input) && !is_included) *text += "\n\n" + input;
    return prompt;
  }

  /// What the row says beside its messages: a system prompt, earlier turns and tools.
  Chat take_context() {
    Chat chat;
    const std::string system = fields_.take_text({"system", "system_prompt"}).value_or("");
    if (!system.empty()) chat.messages.push_back({.role = "system", .content = system});
    for (const OrderedJson& pair : fields_.take_structure({"history"}).value_or(OrderedJson())) {
      if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
        fail("\"history\" must be a list of pairs of strings");
      chat.messages.push_back({.role = "user", .content = pair[0]});
      chat.messages.push_back({.role = "assistant", .content = pair[1], .learned = true});
    }
    if (const auto tools = fields_.take_structure({"tools", "functions"}))
      chat.tools = read_tools(*tools);
    return chat;
  }

  /// Only the messages from `first_learned` on can be learned, if it is given.
  Chat in_context(const Messages& messages, std::optional<std::size_t> first_learned = {}) {
    Chat chat = take_context();
    const auto has_system = [](const Messages& list) {
      return !list.empty() && list.front().role == "system";
    };
    if (has_system(chat.messages) && has_system(messages)) {
      if (chat.messages.front().content != messages.front().content)
        fail("it has a \"system\" and another system message");
      chat.messages.erase(chat.messages.begin());
    }
    const std::size_t start = chat.messages.size();
    chat.messages.insert(chat.messages.end(), messages.begin(), messages.end());
    for (std::size_t i = 0; first_learned && i < start + *first_learned; ++i)
      chat.messages[i].learned = false;
    check_chat(chat);
    return chat;
  }

  Content joined(const Part& prompt, const Part& answer, bool is_one_of_two = false) {
    const Chat context = take_context();
    const auto *asked = std::get_if<std::string>(&prompt),
               *said = std::get_if<std::string>(&answer);
    if (asked != nullptr && said != nullptr && context.messages.empty() && context.tools.empty() &&
        !has({"instruction"})) {
      if (is_blank(*said)) fail("its answer is empty, so the model would learn to say nothing");
      return Completion{*asked, *said};
    }
    Messages messages = as_messages(prompt, "user");
    const std::size_t given = messages.size();
    for (const Message& message : as_messages(answer, "assistant")) messages.push_back(message);
    const bool learns_history = asked != nullptr && !is_one_of_two;
    return in_context(messages, learns_history ? std::nullopt : std::optional(given));
  }

  Record read_answer() {
    const Part prompt = take_prompt();
    return {has({"instruction"}) ? "Alpaca" : "prompts and completions",
            joined(prompt, take_part(answer_keys))};
  }

  Record read_preference() {
    constexpr std::string_view form = "preferences";
    const Part chosen = take_part({"chosen"}), rejected = take_part({"rejected"});
    const Messages better = as_messages(chosen, "assistant");
    const Messages worse = as_messages(rejected, "assistant");
    const auto [left, right] = std::ranges::mismatch(better, worse, say_the_same);
    if (left == better.end() && right == worse.end())
      fail(R"("chosen" and "rejected" are the same)");

    if (!better.empty() && better.front().role != "assistant") {
      // Two whole chats. What they share is the prompt.
      const std::size_t shared = left - better.begin();
      return {form, in_context(better, shared), in_context(worse, shared)};
    }
    if (!has(prompt_keys) && !has(chat_keys) && std::holds_alternative<std::string>(chosen))
      return split_texts(better.front().content, worse.empty() ? "" : worse.front().content);
    const Part prompt = has(prompt_keys) || !has(chat_keys) ? take_prompt() : take_chat();
    return {form, joined(prompt, chosen, true), joined(prompt, rejected, true)};
  }

  /// Two whole texts, whose prompt ends at the last blank that they share.
  static Record split_texts(const std::string& better, const std::string& worse) {
    const auto shared = std::ranges::mismatch(better, worse).in1 - better.begin();
    const std::size_t end = better.substr(0, shared).find_last_of(" \n");
    if (end == std::string::npos || end == 0) fail("it has no \"prompt\"");
    const std::string prompt = better.substr(0, end);
    return {"preferences", Completion{prompt, better.substr(end), true},
            Completion{prompt, worse.substr(end), true}};
  }

  /// A list of one number for each token.
  std::optional<std::vector<std::int64_t>> take_numbers(const char* key, std::size_t count = 0) {
    const std::optional<OrderedJson> list = fields_.take_structure({key});
    if (!list) return std::nullopt;
    if (!list->is_array() || !std::ranges::all_of(*list, &OrderedJson::is_number_integer))
      fail("{:?} must be a list of whole numbers", key);
    if (count > 0 && list->size() != count)
      fail("it has {} \"input_ids\", but {} {:?}", count, list->size(), key);
    return list->get<std::vector<std::int64_t>>();
  }

  /// As in Hugging Face's trainers, a label stands at the position of its own token.
  Record read_tokens() {
    constexpr std::int64_t ignored = -100;
    const std::vector ids = take_numbers("input_ids").value_or(std::vector<std::int64_t>());
    const std::vector labels = take_numbers("labels", ids.size()).value_or(ids);
    const auto mask = [&](const char* key) {
      return take_numbers(key, ids.size()).value_or(std::vector<std::int64_t>(ids.size(), 1));
    };
    const std::vector real = mask("attention_mask"), completion = mask("completion_mask"),
                      assistant = mask("assistant_masks");
    Sequence sequence;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (real[i] == 0) continue;
      if (ids[i] < 0 || ids[i] > INT32_MAX) fail("{} is no token", ids[i]);
      if (labels[i] != ignored && labels[i] != ids[i]) {
        fail("label {} is {}, but must be {} or its own token, {}. Labels are not shifted", i + 1,
             labels[i], ignored, ids[i]);
      }
      sequence.learned.push_back(!sequence.tokens.empty() && labels[i] != ignored &&
                                 completion[i] != 0 && assistant[i] != 0);
      sequence.tokens.push_back(static_cast<Token>(ids[i]));
    }
    if (!sequence.end_at_last_label()) fail("it has no label to learn from");
    return {"tokens", std::move(sequence)};
  }

  /// Beside a text or two answers, a label is a class, and says nothing about the row's worth.
  bool is_excluded(const Record& record) {
    bool excluded = false;
    if (const OrderedJson* weight = fields_.take({"weight"})) {
      if (!as_mark(*weight))
        fail("its \"weight\" must be 0 or 1. To read it without, add --columns weight=");
      excluded = !*as_mark(*weight);
    }
    const Fields::Names label_keys = {"label", "kto_tag"};
    const OrderedJson* label = fields_.peek(label_keys);
    if (label == nullptr || record.rejected || std::holds_alternative<Prose>(record.content) ||
        !as_mark(*label)) {
      return excluded;
    }
    fields_.take(label_keys);
    if (!*as_mark(*label) && (label->is_number() || *label == "0" || *label == "0.0")) {
      fail(
          "its \"label\" is 0, which may be a class or mark a bad answer. For a bad answer write "
          "false, and for a class add --columns label=");
    }
    return excluded || !*as_mark(*label);
  }

  Fields fields_;
  const Columns& columns_;
  std::set<std::string>& unused_;
};

}  // namespace

Columns parse_columns(const std::vector<std::string>& words) {
  constexpr std::array<std::string_view, 14> names = {
      "messages", "system", "prompt",  "input",     "completion", "text",  "chosen",
      "rejected", "tools",  "history", "input_ids", "labels",     "label", "weight"};
  Columns columns;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos || !is_among(names, word.substr(0, equals))) {
      fail("--columns: {:?} must be NAME=COLUMN, as in prompt=question, with a NAME of {}", word,
           fmt::join(names, ", "));
    }
    columns[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return columns;
}

Record read_record(std::string_view json, const Columns& columns, std::set<std::string>& unused) {
  const OrderedJson row = parse_json(json);
  return RowReader(row, columns, unused).read();
}

}  // namespace einloom::models
