// The input is a file of training data. It is read under a name that says JSON Lines, and under
// one that leaves that to its contents.
#include <algorithm>

#include "base/error.h"
#include "fuzz/target.h"
#include "models/finetune/data/records.h"
#include "models/finetune/data/rows.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

void read(std::string_view input) {
  // Parquet is read by another program.
  if (input.starts_with("PAR1")) fail("it is Parquet");
  for (const char* name : {"input", "input.jsonl"}) {
    std::set<std::string> unused;
    const models::Container container(testing::write_file(scratch_path(name), input));
    container.for_each_row([&](const models::RawRow& row) {
      const models::Record record = models::read_record(row.json, {}, unused);
      const auto* chat = std::get_if<models::Chat>(&record.content);
      ensure(chat == nullptr || (std::ranges::any_of(chat->messages, &models::Message::learned) &&
                                 !chat->messages.front().learned),
             "a chat has a message to learn from, which is not its first");
    });
  }
}

Seeds seeds() {
  return {
      "\xEF\xBB\xBF{\"text\": \"caf\xC3\xA9 \\ud83d\\ude00\"}\r\n\r\n{\"text\": \"\"}\r",
      R"({"prompt": "1 + 1", "completion": "2", "text": null, "id": [1.5e3, {"a": true}]})",
      R"({"messages": [{"role": "developer", "content": "Be brief."},
          {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
          {"role": "assistant", "content": "Hello", "weight": 1}], "tools": []})",
      R"({"messages": [{"role": "system", "content": ""},
          {"role": "assistant", "content": "a", "weight": 0, "tool_calls": null},
          {"role": "assistant", "content": "b", "reasoning_content": "c"}]})",
      R"([{"instruction": "a", "input": "b", "output": "c", "history": [["d", "e"]]},
          {"input_ids": [1, 2], "labels": [-100, 2], "label": true}])",
      R"({"conversations": [{"from": "human", "value": "a"}, {"from": "function_call",
          "value": "{\"name\": \"f\"}"}], "tools": "[{\"name\": \"f\"}]"})",
      R"({"prompt": [{"role": "user", "content": "a"}], "chosen": "b", "rejected": "c"})",
  };
}

}  // namespace

const Target chat_target{"chat", read, seeds};

}  // namespace einloom::fuzz
