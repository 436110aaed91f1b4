// The input is a file of training data. It is read under a name that says JSON Lines, and under
// one that leaves that to its contents.
#include <algorithm>

#include "base/error.h"
#include "fuzz/target.h"
#include "models/finetune/records.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

using models::Message;
using models::Record;

void read(std::string_view input) {
  for (const char* name : {"input", "input.jsonl"}) {
    const std::string path = testing::write_file(scratch_path(name), input);
    models::BadLines bad_lines(path);
    for (const Record& record : read_records(path, bad_lines)) {
      const bool learns = std::ranges::any_of(record.messages, &Message::learned);
      ensure(learns == (record.kind == Record::Kind::chat), "a chat has a message to learn from");
    }
    bad_lines.check();
  }
}

Seeds seeds() {
  return {
      "\xEF\xBB\xBF{\"text\": \"caf\xC3\xA9 \\ud83d\\ude00\"}\r\n\r\n{\"text\": \"\"}\r",
      R"({"prompt": "1 + 1", "completion": "2", "text": null, "id": [1.5e3, {"a": true}]})",
      R"({"messages": [{"role": "developer", "content": "Be brief."},)"
      R"( {"role": "user", "content": [{"type": "text", "text": "Hi"}]},)"
      R"( {"role": "assistant", "content": "Hello", "weight": 1}], "tools": []})",
      R"({"messages": [{"role": "system", "content": ""},)"
      R"( {"role": "assistant", "content": "a", "weight": 0, "tool_calls": null},)"
      R"( {"role": "assistant", "content": "b", "reasoning_content": "c"}]})",
  };
}

}  // namespace

const Target chat_target{"chat", read, seeds};

}  // namespace einloom::fuzz
