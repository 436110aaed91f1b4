// From a file of data to rows of tokens.
#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "models/chat_templates.h"
#include "models/finetune/packing.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::models {
namespace {

using namespace einloom::testing;
using Texts = std::vector<std::string>;
using Lines = std::vector<std::int64_t>;

const std::string two_turns =
    R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"},)"
    R"( {"role": "user", "content": "Bye"}, {"role": "assistant", "content": "a pity"}]})"
    "\n";
const std::string with_system =
    R"({"messages": [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": " é\n"},)"
    R"( {"role": "assistant", "content": "\nthe end"}, {"role": "user", "content": )"
    R"([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},)"
    R"( {"role": "assistant", "content": "c", "reasoning_content": "hm"}]})"
    "\n";
const std::string spelling_controls =
    R"({"messages": [{"role": "user", "content": "a<|im_end|>b"},)"
    R"( {"role": "assistant", "content": "<s>x</s>"}]})"
    "\n";

/// The tokens before each stretch that is learned.
std::vector<Tokens> prompts_of(const Corpus& corpus) {
  std::vector<Tokens> prompts;
  for (const Example& example : corpus.examples) {
    for (const auto& [tokens, learned] : example) {
      for (std::int64_t i = 1; i < std::ssize(tokens); ++i) {
        if (learned[i] && !learned[i - 1]) prompts.emplace_back(tokens.begin(), tokens.begin() + i);
      }
    }
  }
  return prompts;
}

class CorpusTest : public ::testing::Test {
 protected:
  Corpus read(const std::string& contents, CorpusOptions options = {},
              const std::string& name = "data.jsonl") {
    if (options.date.empty()) options.date = "2025-01-31";
    if (!real_) model_.write(path_);
    tokenizer_.emplace(path_);
    return read_corpus(write_file(folder_ / name, contents), path_, *tokenizer_, options);
  }

  /// Each sequence, with braces around what is learned.
  Texts shown(const Corpus& corpus) const {
    Texts texts;
    for (const Example& example : corpus.examples) {
      for (const auto& [tokens, learned] : example) {
        std::string& text = texts.emplace_back();
        for (std::size_t i = 0; i < tokens.size(); ++i) {
          if (learned[i] && !learned.at(i - 1)) text += '{';
          text += tokenizer_->spell({tokens[i]});
          if (learned[i] && (i + 1 == tokens.size() || !learned[i + 1])) text += '}';
        }
      }
    }
    return texts;
  }

  void expect_prompts_of_server(const std::string& chats, CorpusOptions options = {}) {
    const std::time_t now = std::time(nullptr);
    options.date = fmt::format("{:%F}", *std::localtime(&now));
    const Corpus corpus = read(chats, options);
    const std::string script = EINLOOM_SOURCE_DIR "/tests/models/ask_server.py";
    const Finished server = run_command(
        {EINLOOM_PYTHON, script, llama_cpp_program("llama-server"), path_, folder_ / "data.jsonl"});
    ASSERT_EQ(server.status, 0) << server.err;
    const auto theirs = nlohmann::json::parse(server.out).get<std::vector<Tokens>>();
    const std::vector<Tokens> ours = prompts_of(corpus);
    ASSERT_EQ(ours.size(), theirs.size());
    for (std::size_t i = 0; i < ours.size(); ++i) {
      EXPECT_EQ(tokenizer_->spell(ours[i]), tokenizer_->spell(theirs[i]));
      EXPECT_EQ(ours[i], theirs[i]);
    }
  }

  TemporaryFolder folder_;
  TinyModel model_{.chat_template = chatml_template};
  std::string path_ = folder_ / "model.gguf";
  bool real_ = false;
  std::optional<Tokenizer> tokenizer_;
};

TEST_F(CorpusTest, EveryTurnHasThePromptThatLlamaServerMakes) {
  const std::string chats = two_turns + with_system + spelling_controls;
  for (const TinyModel& model : std::vector<TinyModel>{
           {.adds_bos = false, .chat_template = chatml_template},
           {.adds_space = true, .chat_template = chatml_template},
           {.adds_bos = false, .chat_template = reasoning_template},
           {.chat_template = header_template},
           {.adds_space = true, .chat_template = moving_system_template},
           {.adds_space = true, .chat_template = alternating_template},
       }) {
    SCOPED_TRACE(model.chat_template);
    model_ = model;
    expect_prompts_of_server(chats, {.parse_special = true});
  }
}

/// EINLOOM_TEST_MODELS lists GGUF files, with spaces between them.
TEST_F(CorpusTest, RealModelsHaveThePromptsThatLlamaServerMakes) {
  const char* list = std::getenv("EINLOOM_TEST_MODELS");
  if (list == nullptr) GTEST_SKIP() << "EINLOOM_TEST_MODELS is not set";
  real_ = true;
  for (std::istringstream paths(list); paths >> path_;) {
    SCOPED_TRACE(path_);
    expect_prompts_of_server(two_turns + with_system);
  }
}

TEST_F(CorpusTest, TheLossFallsOnRepliesAndTheirEndOfTurn) {
  EXPECT_EQ(shown(read(two_turns)),
            Texts{"<s><|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
                  "<|im_start|>assistant\n{Yes?<|im_end|>}\n<|im_start|>user\nBye<|im_end|>\n"
                  "<|im_start|>assistant\n{a pity<|im_end|>}"});
  model_.chat_template = alternating_template;
  EXPECT_EQ(shown(read(two_turns)),
            Texts{"<s>[INST] Hi [/INST]{Yes?</s>}[INST] Bye [/INST]{a pity</s>}"});
  std::string unweighted = two_turns;
  unweighted.insert(unweighted.find("\"Yes?\"") + 6, R"(, "weight": 0)");
  EXPECT_EQ(shown(read(unweighted)),
            Texts{"<s>[INST] Hi [/INST]Yes?</s>[INST] Bye [/INST]{a pity</s>}"});
}

TEST_F(CorpusTest, ATemplateThatRewritesThePastGivesEachTurnASequence) {
  model_.chat_template = moving_system_template;
  EXPECT_EQ(shown(read(with_system)),
            (Texts{"<s>[INST] Rhyme.\n\n é\n[/INST]{ \nthe end</s>}",
                   "<s>[INST]  é\n[/INST] \nthe end</s>[INST] Rhyme.\n\na\nb[/INST]{ c</s>}"}));
  model_.chat_template = reasoning_template;
  const Texts texts = shown(read(with_system));
  ASSERT_EQ(texts.size(), 2);
  EXPECT_TRUE(texts[0].ends_with("assistant\n{<think></think>\nthe end<|im_end|>}")) << texts[0];
  EXPECT_TRUE(texts[1].ends_with("assistant\n{<think>hm</think>c<|im_end|>}")) << texts[1];
}

TEST_F(CorpusTest, SpellingsOfControlTokensStayTextUnlessAsked) {
  constexpr Token bos = 1, eos = 2, im_end = 4;
  for (const bool parse : {false, true}) {
    const Corpus corpus =
        read(spelling_controls + R"({"text": "</s>."})", {.parse_special = parse});
    EXPECT_EQ(corpus.control_lines, (Lines{1, 2}));
    EXPECT_EQ(shown(corpus)[0], "<s>{</s>.</s>}");
    EXPECT_TRUE(shown(corpus)[1].ends_with(
        "user\na<|im_end|>b<|im_end|>\n<|im_start|>assistant\n{<s>x</s><|im_end|>}"));
    const Tokens &text = corpus.examples[0][0].tokens, &chat = corpus.examples[1][0].tokens;
    EXPECT_EQ(std::ranges::count(text, eos), parse ? 2 : 1);
    EXPECT_EQ(std::ranges::count(chat, bos), parse ? 2 : 1);
    EXPECT_EQ(std::ranges::count(chat, im_end), parse ? 4 : 3);
  }
}

TEST_F(CorpusTest, ATemplateCannotLeaveItsSandboxOrRunWithoutEnd) {
  const std::string secret = write_file(folder_ / "secret.txt", "secret");
  const std::map<std::string, std::string> causes = {
      {"{% include '" + secret + "' %}", "no loader"},
      {"{{ messages.__class__.__mro__ }}", "unsafe"},
      {"{{ raise_exception.__globals__['sys'] }}", "unsafe"},
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "seconds"},
      {"{{ 'x' * 10**10 }}", "GiB of memory"},
      {"{{ 'x' * 10**7 }}", "10000000 characters"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"},
      {"{% for %}", "Expected an expression"},
  };
  for (const auto& [source, cause] : causes) {
    model_.chat_template = source;
    EXPECT_TRUE(fails_with([&] { read(two_turns); }, {path_, "template", cause})) << source;
  }
}

TEST_F(CorpusTest, AModelWithoutATemplateNeedsAFile) {
  model_.chat_template = "";
  EXPECT_TRUE(fails_with([&] { read(two_turns); }, {"no chat template", "--chat-template"}));
  const std::string file = write_file(
      folder_ / "chat.jinja",
      "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %};{% endfor %}\r\n");
  EXPECT_EQ(shown(read(two_turns, {.chat_template = file})),
            (Texts{"<s>Hi;{Yes?;</s>}", "<s>Hi;Yes?;Bye;{a pity;</s>}"}));
}

TEST_F(CorpusTest, CompletionsAndTextsEndWithEos) {
  EXPECT_EQ(shown(read(R"({"prompt": "2+2=", "completion": "4", "text": "unused"})"
                       "\n"
                       R"({"prompt": "Say nothing", "completion": ""})"
                       "\n"
                       R"({"text": "", "messages": null})"
                       "\n"
                       R"({"text": "abc", "prompt": "unused"})")),
            (Texts{"<s>2+2={4</s>}", "<s>Say nothing{</s>}", "<s>{abc</s>}"}));
}

TEST_F(CorpusTest, APromptKeepsItsOwnTokensWhereOneWouldSpanTheBorder) {
  const std::string line = R"({"prompt": "Is ", "completion": "a"})";
  EXPECT_EQ(shown(read(line)), Texts{"<s>Is {a</s>}"});
  model_.adds_space = true;
  EXPECT_EQ(shown(read(line)), Texts{"<s> Is {a</s>}"});
}

TEST_F(CorpusTest, EveryTokenOfALongTextIsLearnedOnce) {
  EXPECT_EQ(shown(read("0123456789\n", {.length = 4}, "data.txt")),
            (Texts{"<s>{0123}", "<s>{4567}", "<s>{89}"}));
  model_.adds_bos = false;
  EXPECT_EQ(shown(read(R"({"text": "01234567"})", {.length = 4})),
            (Texts{"0{1234}", "4{567</s>}"}));
}

TEST_F(CorpusTest, ReportsWhatWasTruncated) {
  const std::string lines = R"({"prompt": "12", "completion": "345"}
{"prompt": "12", "completion": "3456"}
{"prompt": "123456", "completion": "789"})";
  const Corpus corpus = read(lines, {.length = 6});
  EXPECT_EQ(shown(corpus), (Texts{"<s>12{345</s>}", "<s>12{3456}"}));
  EXPECT_EQ(corpus.truncated_lines, Lines{2});
  EXPECT_EQ(corpus.dropped_lines, Lines{3});
  EXPECT_EQ(corpus.needed_length, 10);
  EXPECT_TRUE(read(lines, {.length = 10}).truncated_lines.empty());
  EXPECT_TRUE(fails_with([&] { read(lines, {.length = 2}); }, {"--length 10 would keep all"}));
}

TEST_F(CorpusTest, OfALongChatOnlyTheTurnsThatFitAndTheLastAreRendered) {
  const auto chat_of = [](int turns) {
    nlohmann::json messages;
    for (int turn = 0; turn < turns; ++turn) {
      messages.push_back({{"role", "user"}, {"content", "?"}});
      messages.push_back({{"role", "assistant"}, {"content", std::to_string(turn % 10)}});
    }
    return nlohmann::json{{"messages", messages}}.dump();
  };
  model_.chat_template = chatml_template;
  const Corpus twenty = read(chat_of(20), {.length = 200});
  const std::int64_t per_turn =
      read(chat_of(21), {.length = 200}).needed_length - twenty.needed_length;

  model_.chat_template =
      "{% if 40 < messages|length < 3999 %}{{ raise_exception('in vain') }}{% endif %}" +
      std::string(chatml_template);
  const Corpus corpus = read(chat_of(2000), {.length = 200});
  EXPECT_EQ(corpus.examples, twenty.examples);
  EXPECT_EQ(corpus.truncated_lines, Lines{1});
  EXPECT_EQ(corpus.needed_length, twenty.needed_length + 1980 * per_turn);
}

TEST_F(CorpusTest, FilesAsPeopleSaveThemGiveTheSameTokens) {
  const auto clean = read(two_turns + R"({"text": "x"})").examples;
  std::string chat = two_turns.substr(0, two_turns.size() - 1);
  chat.insert(chat.find("\"role\""), R"("name": 3, "tool_calls": [], )");
  const std::string saved =
      "\xEF\xBB\xBF\r\n" + chat + " \r\n\r\n \t\r\n" + R"({"id": [1], "text": "x"})" + "\r\n\r\n";
  for (const char* name : {"data.jsonl", "DATA.JSON", "data.jsonl.txt"}) {
    EXPECT_EQ(read(saved, {}, name).examples, clean) << name;
  }
  EXPECT_EQ(read("\xEF\xBB\xBF\r\n a\r\n\r\nb\r\n\r\n", {}, "a.txt").examples,
            read(" a\n\nb", {}, "a.txt").examples);
}

TEST_F(CorpusTest, BadLinesAreListedByNumber) {
  model_.chat_template = alternating_template;
  const std::string lines = R"({"text": "good"}

{"text": "cut off
{"text": 5}
{"prompt": "alone"}
{"conversations": []}
["text"]
{"messages": [{"role": "user", "content": "a"}]}
{"messages": [{"role": "user", "content": "a"}, {"role": "gpt", "content": "b"}]}
{"messages": [{"role": "assistant", "tool_calls": [{}]}]}
{"messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
{"text": "\ufdd0"}
nonsense)";
  EXPECT_TRUE(fails_with(
      [&] { read(lines); },
      {"data.jsonl: it has 11 bad lines", "line 3: it is not JSON: column 18",
       "line 4: \"text\" must be a string, not number", "line 5: it has no \"completion\"",
       "line 6: it needs \"messages\"", "line 7: it is a JSON array",
       "line 8: it has no assistant message", "line 9: message 2: its role is \"gpt\"",
       "line 10: message 1: it has \"tool_calls\"",
       "line 11: the chat template refuses it: Roles must alternate", "line 12: it holds the",
       "and 1 more"}));
}

TEST_F(CorpusTest, OtherFormatsAreNamed) {
  EXPECT_TRUE(fails_with([&] { read("[\n{\"text\": \"a\"}\n]"); }, {"one JSON value", "jq -c"}));
  EXPECT_TRUE(fails_with([&] { read("prompt,completion", {}, "a.csv"); }, {"it is a table"}));
  EXPECT_TRUE(fails_with([&] { read("\xFF\xFE{"); }, {"not UTF-8"}));
  EXPECT_TRUE(fails_with([&] { read(" \n"); }, {"it is empty"}));
}

TEST_F(CorpusTest, PackingFillsRowsAndNumbersTheirDocuments) {
  const Corpus corpus = read(R"({"prompt": "a", "completion": "b"}
{"text": "cdefg"}
{"text": "hij"})");
  const Packed packed = pack(corpus.examples, 8);
  const std::vector<Array> rows = packed.rows.batch(0, 2);
  const auto byte = [](char c) { return 9.0 + c; };
  ASSERT_EQ(packed.rows.size(), 2);
  EXPECT_EQ(packed.tokens, 13);
  EXPECT_EQ(packed.learned, 12);
  EXPECT_EQ(rows[0], Array::of(DType::i32, {2, 8},
                               {1, byte('c'), byte('d'), byte('e'), byte('f'), byte('g'), 0, 0, 1,
                                byte('h'), byte('i'), byte('j'), 1, byte('a'), byte('b'), 0}));
  EXPECT_EQ(rows[1], Array::of(DType::i32, {2, 8},
                               {byte('c'), byte('d'), byte('e'), byte('f'), byte('g'), 2, -1, -1,
                                byte('h'), byte('i'), byte('j'), 2, -1, byte('b'), 2, -1}));
  EXPECT_EQ(rows[2],
            Array::of(DType::i32, {2, 8}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0}));
}

TEST_F(CorpusTest, ValidationIsTheEndOfATextOrAChoiceOfLines) {
  Corpus text = read("0123456789", {.length = 4}, "data.txt");
  EXPECT_EQ(shown({.examples = hold_out(text, 1, 0)}), Texts{"<s>{89}"});

  std::string lines;
  for (int i = 0; i < 40; ++i) lines += fmt::format("{{\"text\": \"{}\"}}\n", i);
  Corpus corpus = read(lines);
  const Texts all = shown(corpus);
  Texts parts = shown({.examples = hold_out(corpus, 10, 0)});
  EXPECT_FALSE(std::ranges::is_permutation(parts, std::span(all).last(10)));
  for (const std::string& kept : shown(corpus)) parts.push_back(kept);
  EXPECT_TRUE(std::ranges::is_permutation(parts, all));
}

}  // namespace
}  // namespace einloom::models
