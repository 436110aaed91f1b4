// The forms of training data, and the containers that hold them.
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "models/data_fixture.h"
#include "models/finetune/data/data_files.h"
#include "support/command.h"
#include "support/errors.h"

namespace einloom::models {
namespace {

using namespace einloom::testing;
using Forms = DataTest;
using Containers = DataTest;

const std::string question = R"({"role": "user", "content": "Q"})";
const std::string reply = R"({"role": "assistant", "content": "A"})";
const std::string one_turn = "[" + question + ", " + reply + "]";
const std::string asked = "<s>[user]Q</s>[assistant]", answered = asked + "{A</s>}";

::testing::AssertionResult tells(const Corpus& corpus, std::string_view words) {
  if (corpus.account.find(words) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << corpus.account;
}

Chat chat_in(const std::string& row) {
  std::set<std::string> unused;
  const Record record = read_record(row, {}, unused);
  EXPECT_EQ(unused, std::set<std::string>{}) << row;
  return std::get<Chat>(record.content);
}

TEST_F(Forms, EachGivesTheSameChat) {
  const Texts rows = {
      R"({"messages": )" + one_turn + "}",
      R"({"messages": )" + fmt::format("{:?}", one_turn) + "}",
      R"({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]})",
      R"({"instruction": "Q", "input": "", "output": "A"})",
      R"({"prompt": "Q", "completion": " A", "label": true})",
      R"({"Prompt": "Q", "Response": "A</s>"})",
      R"({"question": "Q", "answer": "A", "images": [], "system": null})",
      R"({"prompt": [)" + question + R"(], "completion": [)" + reply + "]}",
      R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Q"}]}, )" + reply +
          "]}",
  };
  for (const std::string& row : rows) {
    const Corpus corpus = read(row);
    EXPECT_EQ(shown(corpus.examples), Texts{answered}) << row;
    EXPECT_TRUE(corpus.unused_keys.empty()) << row;
  }
}

TEST_F(Forms, WhatARowSaysBesideItsMessagesIsUsed) {
  for (const char* row : {R"({"prompt": "Q", "input": "I", "output": "A"})",
                          R"({"prompt": "Q\n\nI", "input": "I", "output": "A"})"})
    EXPECT_EQ(texts_of(row), Texts{"<s>[user]Q\n\nI</s>[assistant]{A</s>}"});
  EXPECT_EQ(texts_of(R"({"system": "S", "messages": )" + one_turn + "}"),
            Texts{"<s>[system]S</s>[user]Q</s>[assistant]{A</s>}"});
  EXPECT_EQ(texts_of(R"({"instruction": "Q", "input": "I", "output": 4, "history": [["a", "b"]]})"),
            Texts{"<s>[user]a</s>[assistant]{b</s>}[user]Q\n\nI</s>[assistant]{4</s>}"});
  EXPECT_EQ(texts_of(R"({"messages": [{"role": "assistant", "content": "Hi"}, )" +
                     one_turn.substr(1) + "}"),
            Texts{"<s>[assistant]Hi</s>[user]Q</s>[assistant]{A</s>}"});
}

TEST_F(Forms, MarkedMessagesAndRowsAreNotLearned) {
  for (const char* mark :
       {R"("weight": 0)", R"("train": false)", R"("loss": false)", R"("loss_weight": 0.0)"}) {
    EXPECT_EQ(texts_of(fmt::format(
                  R"({{"messages": [{}, {{"role": "assistant", "content": "B", {}}}, {}, {}]}})",
                  question, mark, question, reply)),
              Texts{asked + "B</s>[user]Q</s>[assistant]{A</s>}"});
  }
  const Corpus corpus = read("prompt,completion,label\nQ,B,FALSE\nQ,A,TRUE\n", "a.csv");
  EXPECT_EQ(shown(corpus.examples), Texts{answered});
  EXPECT_TRUE(tells(corpus, "a.csv, line 2, which the data marks"));
  EXPECT_EQ(texts_of(R"({"label": false, "messages": )" + one_turn + "}\n" +
                     R"({"text": "t", "label": false})"),
            Texts{"<s>{t</s>}"});
}

TEST_F(Forms, ToolsAndReasoningAreReadInEachSpelling) {
  const std::string function = R"({"name":"f","parameters":{"z":1,"a":2}})";
  const std::string call = R"({"name": "f", "arguments": {"z": 1, "a": 2}})";
  const Texts rows = {
      R"({"tools": [{"type": "function", "function": )" + function + R"(}], "messages": [)" +
          question +
          R"(, {"role": "assistant", "content": null, "tool_calls": [{"type": "function", "function": )"
          R"({"name": "f", "arguments": "{\"z\": 1, \"a\": 2}"}}]}, {"role": "tool", "content": "3"}]})",
      R"({"functions": [)" + function + R"(], "messages": [)" + question +
          R"(, {"role": "assistant", "function_call": )" + call +
          R"(}, {"role": "function", "content": "3"}]})",
      fmt::format(
          R"({{"tools": {:?}, "conversations": [{}, {{"from": "function_call", "value": {:?}}}, )"
          R"({{"from": "observation", "value": "3"}}]}})",
          "[" + function + "]", question, call),
  };
  for (const std::string& row : rows) {
    const Chat chat = chat_in(row);
    EXPECT_EQ(chat.tools, R"([{"type":"function","function":)" + function + "}]");
    ASSERT_EQ(chat.messages.size(), 3);
    EXPECT_EQ(chat.messages[1].tool_calls.at(0).arguments, R"({"z":1,"a":2})");
    EXPECT_TRUE(chat.messages[1].learned && !chat.messages[2].learned);
    EXPECT_EQ(chat.messages[2].role, "tool");
  }

  model_.chat_template = reasoning_template;
  const auto with = [&](const std::string& fields) {
    return texts_of(R"({"messages": [)" + question + R"(, {"role": "assistant", )" + fields +
                    "}]}");
  };
  const Texts expected = with(R"("content": "A", "reasoning_content": "R")");
  EXPECT_NE(expected.at(0).find("R</think>"), std::string::npos);
  EXPECT_EQ(with(R"("content": "A", "reasoning": "R")"), expected);
  EXPECT_EQ(with(R"("content": "A", "thinking": "R")"), expected);
  EXPECT_EQ(with(R"("content": "<think>\nR\n</think>\n\nA")"), expected);
}

TEST_F(Forms, ATemplateWithoutReasoningLearnsItsTagsAsPartOfTheAnswer) {
  EXPECT_EQ(texts_of(R"({"prompt": "Q", "completion": "<think>R</think>A"})"),
            Texts{asked + "{<think>R</think>A</s>}"});
}

TEST_F(Forms, PreferencesLearnOnlyWhereTheyDiffer) {
  const std::string other = R"({"role": "assistant", "content": "B"})";
  for (const std::string& row : Texts{
           R"({"prompt": "Q", "chosen": "A", "rejected": "B"})",
           fmt::format(R"({{"prompt": [{}], "chosen": [{}], "rejected": [{}]}})", question, reply,
                       other),
           fmt::format(R"({{"messages": [{}], "chosen": {}, "rejected": {}}})", question, reply,
                       other),
           fmt::format(R"({{"prompt": "Q", "chosen": {}, "rejected": [{}, {}]}})", one_turn,
                       question, other),
       }) {
    EXPECT_EQ(texts_of(row), (Texts{answered, "not " + asked + "{B</s>}"})) << row;
  }
  const std::string past = question + ", " + reply + ", " + question;
  EXPECT_EQ(texts_of(fmt::format(R"({{"chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", past, reply,
                                 other))[0],
            asked + "A</s>[user]Q</s>[assistant]{A</s>}");
  EXPECT_EQ(texts_of(R"({"chosen": "Q: good", "rejected": "Q: gone"})"),
            (Texts{"<s>Q:{ good</s>}", "not <s>Q:{ gone</s>}"}));
}

TEST_F(Forms, ReadyTokensKeepTheirLabels) {
  EXPECT_EQ(texts_of(R"({"input_ids": [1, 90, 74, 2, 0], "labels": [-100, -100, 74, 2, 0], )"
                     R"("attention_mask": [1, 1, 1, 1, 0]})"),
            Texts{"<s>Q{A</s>}"});
}

TEST_F(Forms, StringsGoWithoutATemplateIfAskedOrIfThereIsNone) {
  const std::string row = R"({"prompt": "Is ", "completion": "a"})";
  encoding_.raw = true;
  EXPECT_EQ(texts_of(row), Texts{"<s>Is {a</s>}"});
  encoding_.raw = false;
  model_ = {.adds_space = true};
  EXPECT_EQ(texts_of(row), Texts{"<s> Is {a</s>}"});
  EXPECT_TRUE(fails_with([&] { read(R"({"messages": )" + one_turn + "}"); },
                         {"no chat template", "--chat-template"}));
}

TEST_F(Forms, TextWithTheTemplatesMarkersGetsTheirTokensAndOneEnd) {
  constexpr Token start = 3, end = 4, line_end = 9 + '\n', q = 9 + 'Q', a = 9 + 'A';
  for (const char* row : {R"({"text": "<|im_start|>Q\nA<|im_end|>\n"})",
                          R"({"text": "<|im_start|>Q\nA<|im_end|>\n</s>"})",
                          R"({"prompt": "<|im_start|>Q\n", "completion": "A<|im_end|>\n"})"}) {
    EXPECT_EQ(read(row).examples[0].sequences[0].tokens, (Tokens{1, start, q, line_end, a, end}))
        << row;
  }
}

TEST_F(Forms, OtherSpellingsOfControlTokensStayTextUnlessAsked) {
  for (const bool parse : {false, true}) {
    encoding_.parse_special = parse;
    const Corpus corpus = read(R"({"text": "a<|im_start|>."})"
                               "\n"
                               R"({"prompt": "a<|im_start|>", "completion": "b"})");
    for (const Example& example : corpus.examples)
      EXPECT_EQ(std::ranges::count(example.sequences[0].tokens, 3), parse ? 1 : 0);
    EXPECT_NE(bool(tells(corpus, "2 lines (1, 2): special tokens in the data")), parse);
  }
}

TEST_F(Forms, UnusedKeysAreNamedAndColumnsChooseOthers) {
  Corpus corpus = read(R"({"text": "Q", "label": "A"})");
  EXPECT_TRUE(tells(corpus, "--columns=prompt=text,completion=label"));
  corpus = read(R"({"instruction": "Q", "output": "A", "text": "T"})");
  EXPECT_TRUE(tells(corpus, "read as Alpaca") && tells(corpus, R"(not used    "text")"));
  corpus =
      read(R"({"id": 1, "messages": [{"role": "user", "content": "Q", "x": 1}, )" + reply + "]}");
  EXPECT_EQ(corpus.unused_keys, (std::set<std::string>{"id", "messages.x"}));

  reading_.columns = parse_columns({"prompt=text", "completion=label"});
  EXPECT_EQ(texts_of(R"({"text": "Q", "label": "A", "prompt": "P"})"), Texts{answered});
  EXPECT_EQ(texts_of(R"({"text": "Q", "label": false})"), Texts{asked + "{false</s>}"});
  reading_.columns = parse_columns({"text=text"});
  EXPECT_EQ(texts_of(R"({"instruction": "Q", "output": "A", "text": "T"})"), Texts{"<s>{T</s>}"});
  reading_.columns = parse_columns({"label="});
  EXPECT_EQ(texts_of(R"({"prompt": "Q", "completion": "A", "label": 0})"), Texts{answered});
  EXPECT_TRUE(fails_with([] { parse_columns({"question"}); }, {"NAME=COLUMN"}));
}

TEST_F(Forms, EachKindOfBadLineIsNamedAndCanBeSkipped) {
  const std::string good = R"({"prompt": "Q", "completion": "A"})"
                           "\n\n";
  const std::string chat = R"({"messages": [)" + question;
  for (const auto& [row, cause] : std::map<std::string, std::string>{
           {R"({"text": "cut off)", "it is not JSON: column 18"},
           {R"({"text": 0.5})", "\"text\" must be a string"},
           {R"({"prompt": "alone"})", "it has no \"completion\""},
           {R"({"q": "a"})", "--columns"},
           {R"({"prompt": "Q", "completion": "[{'role': 'assistant'}]"})", "or JSON text"},
           {R"(["text"])", "it is a JSON array"},
           {R"({"text": "\ufdd0"})", "U+FDD0"},
           {R"({"prompt": "Q", "completion": " "})", "its answer is empty"},
           {R"({"prompt": "Q", "completion": "A", "label": 0})", "may be a class"},
           {R"({"prompt": "Q", "completion": "A", "weight": 0.5})", "must be 0 or 1"},
           {R"({"prompt": "Q", "chosen": "A", "rejected": "A"})", "are the same"},
           {R"({"input_ids": [1, 2, 3], "labels": [2, 3, -100]})", "not shifted"},
           {R"({"input_ids": [1, 99999]})", "the token 99999"},
           {chat + "]}", "no assistant message"},
           {chat + R"(, {"role": "", "content": "A"}]})", "message 2: its role is \"\", but"},
           {chat + R"(, {"role": "assistant", "content": ""}]})", "its answer is empty"},
           {chat + R"(, {"role": "assistant", "content": "A", "loss_weight": 2}]})",
            "must be 0, 1"},
           {chat + R"(, {"role": "assistant", "tool_calls": [{}]}]})", "has no \"name\""},
           {chat + R"(, {"role": "assistant", "content": [{"type": "image"}]}]})", "only text"},
           {R"({"images": ["a.png"], "prompt": "Q", "completion": "A"})", "only text"},
       }) {
    SCOPED_TRACE(row);
    const std::string lines = good + row;
    reading_.skip_bad_lines = false;
    EXPECT_TRUE(
        fails_with([&] { read(lines); }, {"1 bad line:\n  line 3: ", cause, "--skip-bad-lines"}));
    reading_.skip_bad_lines = true;
    const Corpus corpus = read(lines);
    EXPECT_EQ(shown(corpus.examples), Texts{answered});
    EXPECT_TRUE(tells(corpus, cause));
  }
}

TEST_F(Containers, EachGivesTheSameExamples) {
  const std::string first = R"({"prompt": "é, \"x\"", "completion": "a\nb"})";
  const std::string second = R"({"prompt": "Q", "completion": "007"})";
  const Texts clean = texts_of(first + "\n" + second);
  ASSERT_EQ(clean.size(), 2);
  const std::string spread = "{\n" + first.substr(1);
  for (const auto& [name, contents] : std::map<std::string, std::string>{
           {"windows.JSONL", fmt::format("\uFEFF\r\n{} \r\n\r\n \t\r\n{}\r\n", first, second)},
           {"lines.txt", fmt::format("{}\n{}", first, second)},
           {"array.json", fmt::format("[{},{}]", first, second)},
           {"array.txt", fmt::format("[\r\n  {},\r\n  {}\r\n]\r\n", spread, second)},
           {"values.json", fmt::format("{}\n{}", spread, second)},
           {"excel.csv",
            "\xEF\xBB\xBFPrompt,Completion\r\n\"é, \"\"x\"\"\",\"a\nb\"\r\nQ,007\r\n,\r\n"},
           {"europe.csv", "sep=;\nprompt; completion;\n\"é, \"\"x\"\"\";\"a\r\nb\";\nQ;007;\n"},
           {"sheet.txt", "Prompt\tcompletion\r\né, \"x\"\t\"a\nb\"\r\nQ\t007\r\n"},
           {"tabs.tsv", "completion\tprompt\n\"a\nb\"\té, \"x\"\n007\tQ"},
       }) {
    EXPECT_EQ(texts_of(contents, name), clean) << name;
    const std::string zipped = folder_ / (name + ".gz");
    gzFile file = gzopen(zipped.c_str(), "wb");
    gzwrite(file, contents.data(), contents.size());
    gzclose(file);
    EXPECT_EQ(shown(read_path(zipped).examples), clean) << zipped;
  }
  EXPECT_EQ(texts_of("\xEF\xBB\xBF\r\n a\r\n\r\nb\r\n\r\n", "a.txt"), texts_of(" a\n\nb", "a.txt"));
  EXPECT_EQ(texts_of("[1] A note", "a.txt"), Texts{"<s>{[1] A note}"});
}

TEST_F(Containers, ParquetHasNestedMessages) {
  const std::string rows = write_file(folder_ / "rows.jsonl",
                                      R"({"messages": )" + one_turn + "}\n" + R"({"text": "T"})");
  const Finished written =
      run_command({EINLOOM_PYTHON, "-c",
                   "import duckdb, sys; duckdb.read_json(sys.argv[1]).write_parquet(sys.argv[2])",
                   rows, folder_ / "plain"});
  ASSERT_EQ(written.status, 0) << written.err;
  const std::string bytes = read_file(folder_ / "plain");
  EXPECT_EQ(texts_of(bytes, "it's [*].parquet"), (Texts{answered, "<s>{T</s>}"}));
  EXPECT_TRUE(
      fails_with([&] { read(bytes.substr(0, 100), "a.parquet"); }, {"cannot be read as Parquet"}));
}

TEST_F(Containers, AFileThatIsNoDataIsRefusedWithTheCause) {
  for (const auto& [name, contents, cause] : std::vector<std::array<std::string, 3>>{
           {"a.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"},
           {"a.parquet", "words", "not a Parquet file"},
           {"a.txt", "<!DOCTYPE html>\n<html>", "web page"},
           {"a.xlsx", "PK\x03\x04", "ZIP"},
           {"a.jsonl", "\xFF\xFE{", "not UTF-8"},
           {"a.jsonl", " \n", "it is empty"},
           {"a.jsonl.gz", "\x1F\x8B\x08\x08 and no more", "cannot read"},
           {"a.json", "[\n{\"text\": \"a\"},\n{\"text\": \"b", "cut off, from line 3"},
           {"a.json", "[\n{\"text\": \"a\"},\n", "has no end"},
           {"a.csv", "prompt,completion\nQ,A\nQ,a,b\n", "line 3: it has 3 cells"},
           {"a.csv", "prompt,completion\nQ,\"A\nQ,B\n", "row in line 2"},
           {"a.csv", "q,a\n1,2\n3,4\n5,6\n", "the same in 2 other lines (3, 4)"},
           {"a.csv", "text,text\na,b\n", "two columns"},
       }) {
    const std::string path = write_file(folder_ / name, contents);
    EXPECT_TRUE(fails_with([&] { read_path(path); }, {name, cause})) << cause;
  }
}

TEST_F(Containers, AFolderHasItsSplitsByName) {
  std::filesystem::create_directory(folder_ / "data");
  const auto paths = [&](const Texts& names) {
    Texts all;
    for (const std::string& name : names) all.push_back(write_file(folder_ / name, ""));
    return all;
  };
  const Texts unnamed = paths({"a.txt", "restrain.csv"}), other = paths({"README.md", "a.gguf"});
  paths({".hidden.txt", "out.loss.csv"});
  DataFiles files = find_data_files({folder_.path()}, {});
  EXPECT_EQ(files.training, unnamed);
  EXPECT_EQ(files.passed_over, other);

  const Texts training = paths({"data/train-0.parquet", "train.jsonl.gz"});
  const Texts validation = paths({"my_valid.jsonl"});
  paths({"test.jsonl"});
  files = find_data_files({folder_.path()}, {});
  EXPECT_EQ(files.training, training);
  EXPECT_EQ(files.validation, validation);
  EXPECT_EQ(files.passed_over.size(), 5);
  EXPECT_EQ(find_data_files({folder_.path()}, {"own"}).validation, Texts{"own"});
}

}  // namespace
}  // namespace einloom::models
