// From a chat to tokens with a loss. llama-server judges the prompts and the replies.
#include "models/finetune/chat/chat_encoder.h"

#include <fmt/chrono.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "models/chat_templates.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::models {
namespace chat_encoder_test {
namespace {

using namespace einloom::testing;
using Json = nlohmann::json;
using Texts = std::vector<std::string>;

Message user(const std::string& text) { return {.role = "user", .content = text}; }

Message answer(const std::string& text, const std::string& reasoning = "") {
  return {.role = "assistant", .content = text, .reasoning = reasoning, .learned = true};
}

Message calling(const std::vector<ToolCall>& calls, const std::string& text = "") {
  return {.role = "assistant", .content = text, .tool_calls = calls, .learned = true};
}

Message result(const std::string& id, const std::string& text) {
  return {.role = "tool", .content = text, .tool_call_id = id};
}

const std::string tools = R"([{"function": {"parameters": {"type": "object", "properties": {
  "to": {"type": "string"}, "km": {"type": "number", "default": 1.0}, "now": {"type": "boolean"},
  "via": {"type": "array"}}, "required": ["to"]}, "name": "go"}, "type": "function"}])";
const ToolCall to_oslo{"abcdefgh1", "go", R"({"to": "Oslo"})"};
const ToolCall to_rome{"abcdefgh2", "go", R"({"to": "Rom\"é"})"};

const Chat two_turns{{user("Hi"), answer("Yes?"), user("Bye"), answer("a pity")}};
const Chat with_system{{{.role = "system", .content = "Rhyme."},
                        user(" é\n"),
                        answer("\nthe end"),
                        user("\u00A0b\u3000"),
                        answer("c\u00A0")}};
const Chat with_reasoning{{user("2+2"), answer("4", "two\nand two"), user("Sure?"), answer("Yes")}};
const Chat with_call{{user("Go"), calling({to_oslo}), result(to_oslo.id, "ok"), answer("Done")},
                     tools};

Chat chat_of(int turns) {
  Chat chat;
  for (int turn = 0; turn < turns; ++turn) {
    chat.messages.push_back(user("?"));
    chat.messages.push_back(answer(std::to_string(turn % 10)));
  }
  return chat;
}

Json as_request(const Message& message) {
  Json entry = {{"role", message.role}, {"content", message.content}};
  if (!message.reasoning.empty()) entry["reasoning_content"] = message.reasoning;
  if (!message.tool_call_id.empty()) entry["tool_call_id"] = message.tool_call_id;
  for (const auto& [id, name, arguments] : message.tool_calls) {
    entry["tool_calls"].push_back({{"id", id},
                                   {"type", "function"},
                                   {"function", {{"name", name}, {"arguments", arguments}}}});
  }
  return entry;
}

/// What a message says, without the white space around its texts.
Json gist_of(const Json& message) {
  Json gist;
  for (const char* key : {"content", "reasoning_content"}) {
    std::string text = message.value(key, "");
    text.erase(text.find_last_not_of(" \n") + 1);
    gist[key] = text.erase(0, text.find_first_not_of(" \n"));
  }
  for (const Json& call : message.value("tool_calls", Json::array())) {
    const Json& function = call["function"];
    gist["calls"].push_back({function["name"], Json::parse(function.value("arguments", ""))});
  }
  return gist;
}

struct Stretch {
  Tokens prompt, reply;
};

std::vector<Stretch> stretches_of(const std::vector<Sequence>& sequences) {
  std::vector<Stretch> stretches;
  for (const auto& [tokens, learned] : sequences) {
    for (std::int64_t i = 1; i < std::ssize(tokens); ++i) {
      if (!learned[i]) continue;
      if (!learned[i - 1]) stretches.push_back({Tokens(tokens.begin(), tokens.begin() + i)});
      stretches.back().reply.push_back(tokens[i]);
    }
  }
  return stretches;
}

class ChatEncoderTest : public ::testing::Test {
 protected:
  void use(TinyModel model, const std::string& template_file = "") {
    model.keys[".context_length"] = 2048U;
    load(model.write(folder_ / "model.gguf"), template_file);
  }

  void load(const std::string& path, const std::string& template_file = "") {
    encoder_.reset();
    path_ = path;
    tokenizer_.emplace(path);
    const std::time_t now = std::time(nullptr);
    const std::string today = fmt::format("{:%F}", *std::localtime(&now));
    encoder_.emplace(*tokenizer_, find_chat_template(*tokenizer_, path, template_file, today));
  }

  std::vector<Sequence> encode(const Chat& chat, std::int64_t length = 1 << 30) {
    const EncodedChat encoded = encoder_->encode(chat, length);
    EXPECT_EQ(encoded.refusal, std::nullopt);
    return encoded.sequences;
  }

  ::testing::AssertionResult refuses(const Chat& chat, const Texts& parts) {
    const std::string refusal = encoder_->encode(chat, 1 << 30).refusal.value_or("no refusal");
    for (const std::string& part : parts) {
      if (refusal.find(part) == std::string::npos) return ::testing::AssertionFailure() << refusal;
    }
    return ::testing::AssertionSuccess();
  }

  /// Each sequence, with « and » around what is learned.
  Texts shown(const Chat& chat) {
    Texts texts;
    for (const auto& [tokens, learned] : encode(chat)) {
      std::string& text = texts.emplace_back();
      for (std::size_t i = 0; i < tokens.size(); ++i) {
        if (learned[i] && !learned.at(i - 1)) text += "«";
        text += tokenizer_->spell({tokens[i]});
        if (learned[i] && (i + 1 == tokens.size() || !learned[i + 1])) text += "»";
      }
    }
    return texts;
  }

  Texts replies(const Chat& chat) {
    Texts texts;
    for (const Stretch& each : stretches_of(encode(chat))) {
      texts.push_back(tokenizer_->spell(each.reply));
    }
    return texts;
  }

  /// Adds what ask_server.py needs for the message at `index`.
  void add_turn(std::string& turns, const Chat& chat, std::size_t index, Tokens reply) const {
    const auto stops = [&](Token token) { return tokenizer_->ends_turn(token); };
    EXPECT_EQ(reply.end() - std::ranges::find_if(reply, stops), 1);
    nlohmann::ordered_json turn = {{"stop", reply.back()}};
    reply.pop_back();
    turn["tokens"] = reply;
    turn["text"] = tokenizer_->spell(reply);
    for (std::size_t i = 0; i < index; ++i) {
      turn["request"]["messages"].emplace_back(as_request(chat.messages[i]));
    }
    if (!chat.tools.empty()) turn["request"]["tools"] = nlohmann::ordered_json::parse(chat.tools);
    turns += (turns.empty() ? "[" : ",") + turn.dump();
  }

  /// llama-server makes each prompt, and returns each message when the model writes the reply.
  void expect_server_agrees(const std::vector<Chat>& chats) {
    std::string turns;
    std::vector<Tokens> prompts;
    std::vector<Json> messages;
    for (const Chat& chat : chats) {
      const std::vector<Stretch> stretches = stretches_of(encode(chat));
      ASSERT_EQ(std::ssize(stretches), std::ranges::count(chat.messages, true, &Message::learned));
      for (std::size_t i = 0, next = 0; i < chat.messages.size(); ++i) {
        if (!chat.messages[i].learned) continue;
        prompts.push_back(stretches[next].prompt);
        messages.push_back(as_request(chat.messages[i]));
        add_turn(turns, chat, i, stretches[next++].reply);
      }
    }
    const std::string script = EINLOOM_SOURCE_DIR "/tests/models/ask_server.py";
    const Finished server = run_command({EINLOOM_PYTHON, script, llama_cpp_program("llama-server"),
                                         path_, write_file(folder_ / "turns.json", turns + "]")});
    ASSERT_EQ(server.status, 0) << server.err;
    const Json theirs = Json::parse(server.out);
    ASSERT_EQ(theirs.size(), prompts.size());
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      const auto prompt = theirs[i]["prompt"].get<Tokens>();
      EXPECT_EQ(tokenizer_->spell(prompts[i]), tokenizer_->spell(prompt));
      EXPECT_EQ(prompts[i], prompt);
      EXPECT_EQ(gist_of(theirs[i]["message"]), gist_of(messages[i]));
    }
  }

  TemporaryFolder folder_;
  std::string path_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatEncoder> encoder_;
};

TEST_F(ChatEncoderTest, LlamaServerAgreesOnPlainChats) {
  const Chat spelling_controls{{user("a<|im_end|>b"), answer("x")}};
  for (const TinyModel& model : std::vector<TinyModel>{
           {.adds_bos = false, .chat_template = chatml_template},
           {.adds_space = true, .chat_template = chatml_template},
           {.chat_template = header_template},
           {.adds_space = true, .chat_template = moving_system_template},
           {.adds_space = true, .chat_template = alternating_template},
           {.chat_template = twice_ending_template},
           {.chat_template = always_asking_template},
           {.chat_template = unending_template},
           {.adds_space = true, .chat_template = spacing_template},
       }) {
    SCOPED_TRACE(model.chat_template);
    use(model);
    expect_server_agrees({two_turns, with_system, spelling_controls, chat_of(7)});
  }
}

TEST_F(ChatEncoderTest, LlamaServerAgreesOnReasoning) {
  for (const char* source : {reasoning_template, opening_template, switching_template}) {
    SCOPED_TRACE(source);
    use({.adds_bos = false, .chat_template = source});
    expect_server_agrees({two_turns, with_reasoning, {{user("How?"), answer("By </think>.")}}});
  }
}

TEST_F(ChatEncoderTest, LlamaServerAgreesOnToolCalls) {
  const ToolCall odd{"abcdefgh3", "go",
                     R"({"now": true, "km": 59.913868, "via": ["a", null], "to": " 7\n"})"};
  const Chat odd_values{{user("Go"), calling({odd}), result(odd.id, "ok"), answer("Done")}, tools};
  const Chat several{{user("Go"), calling({to_oslo, to_rome}), result(to_oslo.id, "1"),
                      result(to_rome.id, "2"), answer("Both")},
                     tools};
  const Chat talking{{user("Go"), calling({to_rome}, "Wait.")}, tools};
  const std::map<std::string, std::vector<Chat>> cases = {
      {json_calls_template, {with_call, odd_values, several, talking}},
      {tagged_calls_template, {with_call, odd_values, several, talking}},
      {call_ids_template, {with_call, odd_values, several}},
      {bare_call_template, {with_call, odd_values}},
  };
  for (const auto& [source, chats] : cases) {
    SCOPED_TRACE(source);
    use({.chat_template = source});
    expect_server_agrees(chats);
  }
}

TEST_F(ChatEncoderTest, ValuesArePrintedAsLlamaCppsJinjaPrintsThem) {
  const std::string values = R"(
    {{- none }}|{{ 'a' + none + missing }}|{{ 1.5 ~ ' ' ~ [1.0, "it's", true] }}|{{ ['x', 2] }}|{{ {'a': 1} }}|
    {{- {'b': 0.12345678, 'a': ['é<', 1.0, {}]} | tojson(indent=2) }}|{{ {} is iterable }}|
    {{- 'a  b'.split() | length }}|{{ 'é' | length }}|{{ 'é' | upper }}|{{ missing.key }}|
    {{- messages | selectattr('role', 'equalto', 'user') | length }}|{{ enable_thinking }}|
    {{- messages[0].content.strip() }})";
  use({.chat_template = values + chatml_template});
  expect_server_agrees({{{user("\u3000 a "), answer("b")}}});
}

TEST_F(ChatEncoderTest, AChatWithToolsGetsTheModelsTemplateForThem) {
  use({.chat_template = header_template,
       .keys = {{"tokenizer.chat_template.tool_use", json_calls_template}}});
  expect_server_agrees({two_turns, with_call});
}

/// EINLOOM_TEST_MODELS lists GGUF files, with spaces between them.
TEST_F(ChatEncoderTest, LlamaServerAgreesOnRealModels) {
  const char* list = std::getenv("EINLOOM_TEST_MODELS");
  if (list == nullptr) GTEST_SKIP() << "EINLOOM_TEST_MODELS is not set";
  std::istringstream paths(list);
  for (std::string path; paths >> path;) {
    SCOPED_TRACE(path);
    load(path);
    expect_server_agrees({two_turns, with_system});
  }
}

TEST_F(ChatEncoderTest, TheLossFallsOnRepliesAndTheirEndOfTurn) {
  use({.chat_template = chatml_template});
  EXPECT_EQ(shown(two_turns),
            Texts{"<s><|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
                  "<|im_start|>assistant\n«Yes?<|im_end|>»\n<|im_start|>user\nBye<|im_end|>\n"
                  "<|im_start|>assistant\n«a pity<|im_end|>»"});
  use({.chat_template = alternating_template});
  EXPECT_EQ(shown(two_turns),
            Texts{"<s>[INST] Hi [/INST]«Yes?</s>»[INST] Bye [/INST]«a pity</s>»"});
  Chat unweighted = two_turns;
  unweighted.messages[1].learned = false;
  EXPECT_EQ(shown(unweighted), Texts{"<s>[INST] Hi [/INST]Yes?</s>[INST] Bye [/INST]«a pity</s>»"});
}

TEST_F(ChatEncoderTest, NothingAfterTheEndOfATurnHasALoss) {
  use({.chat_template = twice_ending_template});
  EXPECT_EQ(replies(two_turns), (Texts{"Yes?<|eot_id|>", "a pity<|eot_id|>"}));
  use({.chat_template = always_asking_template});
  EXPECT_EQ(replies(two_turns), (Texts{"Yes?</s>", "a pity</s>"}));
  use({.chat_template = unending_template});
  EXPECT_EQ(shown(two_turns), Texts{"<s><|eot_id|>Hi<|im_start|>«Yes?<|eot_id|>»Bye"
                                    "<|im_start|>«a pity<|eot_id|>»"});
}

TEST_F(ChatEncoderTest, ASpaceThatOnlyTheTokenizerAddsIsNotLearned) {
  use({.adds_space = true, .chat_template = spacing_template});
  EXPECT_EQ(replies(two_turns), (Texts{" Yes?</s>", " a pity</s>"}));
  EXPECT_EQ(replies({{user("Hi"), answer("a[INST]b")}}), Texts{" a[INST]b</s>"});
  use({.adds_space = true, .chat_template = call_ids_template + std::string("<|end_header_id|>")});
  EXPECT_TRUE(replies(with_call).at(0).starts_with("[USE]"));
}

TEST_F(ChatEncoderTest, ATemplateThatRewritesThePastGivesEachTurnASequence) {
  use({.chat_template = moving_system_template});
  Chat chat = two_turns;
  chat.messages.insert(chat.messages.begin(), {.role = "system", .content = "Rhyme."});
  EXPECT_EQ(shown(chat),
            (Texts{"<s>[INST] Rhyme.\n\nHi[/INST]« Yes?</s>»",
                   "<s>[INST] Hi[/INST] Yes?</s>[INST] Rhyme.\n\nBye[/INST]« a pity</s>»"}));
  use({.chat_template = reasoning_template});
  EXPECT_EQ(shown(with_reasoning).size(), 2);
  EXPECT_EQ(replies(with_reasoning),
            (Texts{"<think>two\nand two</think>4<|im_end|>", "<think></think>Yes<|im_end|>"}));
}

TEST_F(ChatEncoderTest, AnOpenTagIsClosedBeforeTheAnswer) {
  use({.chat_template = opening_template});
  EXPECT_EQ(replies(with_reasoning),
            (Texts{"two\nand two</think>4<|im_end|>", "</think>Yes<|im_end|>"}));
}

TEST_F(ChatEncoderTest, CallsAndAnswersAreLearnedWithIdsThatTheTemplateTakes) {
  use({.chat_template = call_ids_template});
  for (const std::string id : {"", "1"}) {
    const ToolCall call{id, "go", R"({"to":"Oslo"})"};
    const Texts texts =
        shown({{user("Go"), calling({call}), result(id, "ok"), answer("Done")}, tools});
    ASSERT_EQ(texts.size(), 1);
    EXPECT_EQ(texts[0].substr(texts[0].find("«")),
              R"(«[USE][{"name": "go", "arguments": {"to": "Oslo"}, "id": "call00001"}]</s>»)"
              "[RESULT call00001]ok«Done</s>»");
  }
}

TEST_F(ChatEncoderTest, WhatLlamaServerWouldNotReturnIsRefusedWithItsCause) {
  const auto asked = [](const Message& message) { return Chat{{user("Go"), message}, tools}; };
  use({.chat_template = chatml_template});
  EXPECT_TRUE(refuses(with_reasoning, {"Remove the reasoning", "--chat-template"}));
  EXPECT_TRUE(refuses(with_call, {"tool calls", "no place", "--chat-template"}));
  EXPECT_TRUE(refuses(asked(answer("No")), {"it has tools", "no place"}));
  use({.chat_template = alternating_template});
  EXPECT_TRUE(refuses({{user("a"), user("a"), answer("b")}}, {"refuses it: Roles must alternate"}));
  use({.chat_template = opening_template});
  EXPECT_TRUE(refuses({{user("a"), answer("b", "c</think>d")}}, {"'c' as the reasoning"}));
  use({.chat_template = chatml_template + std::string("{{ '<think>' if add_generation_prompt }}")});
  EXPECT_TRUE(refuses(two_turns, {"opens <think>", "--chat-template"}));
  use({.chat_template = bare_call_template});
  EXPECT_TRUE(refuses(asked(calling({to_oslo, to_rome})), {"several calls"}));
  EXPECT_TRUE(refuses(asked(calling({to_oslo}, "Wait.")), {"text beside a tool call"}));
  EXPECT_TRUE(refuses(asked(answer("It is {1}")), {"takes '{1}'", "for a call"}));
  EXPECT_TRUE(refuses({with_call.messages}, {"calls \"go\"", "Describe it in \"tools\""}));
  use({.chat_template = tagged_calls_template});
  EXPECT_TRUE(refuses(asked(calling({{"", "go", "{}"}})), {"lacks the required argument \"to\""}));
  EXPECT_TRUE(refuses(asked(calling({{"", "go", R"({"to": 1})"}})), {"\"to\"", "as a string"}));
  EXPECT_TRUE(
      refuses(asked(calling({{"", "go", R"({"to": "a", "b": 1})"}})), {"unknown", "\"b\""}));
  EXPECT_TRUE(refuses(asked(calling({{"", "go", R"({"to": "</key>\n"})"}})), {"would not read"}));
}

TEST_F(ChatEncoderTest, SpellingsOfControlTokensStayTextIfTheyAreMarked) {
  constexpr Token bos = 1, im_end = 4;
  use({.chat_template = chatml_template});
  const Chat marked{
      {user(tokenizer_->as_text("a<|im_end|>b")), answer(tokenizer_->as_text("<s>x</s>y"))}};
  EXPECT_EQ(replies(marked), Texts{"<s>x</s>y<|im_end|>"});
  EXPECT_EQ(std::ranges::count(encode(marked).at(0).tokens, bos), 1);
  EXPECT_EQ(std::ranges::count(encode(marked).at(0).tokens, im_end), 3);

  const Chat unmarked{{user("a<|im_end|>b"), answer("<s>x</s>")}};
  EXPECT_EQ(replies(unmarked), Texts{"<s>x<|im_end|>"});
  EXPECT_EQ(std::ranges::count(encode(unmarked).at(0).tokens, bos), 2);
  EXPECT_EQ(std::ranges::count(encode(unmarked).at(0).tokens, im_end), 4);
  EXPECT_TRUE(refuses({{user("a"), answer("x</s>y")}}, {"stop at the </s>", "--parse-special"}));
}

TEST_F(ChatEncoderTest, ATemplateCannotLeaveItsSandboxOrRunWithoutEnd) {
  const std::string secret = write_file(folder_ / "secret.txt", "secret");
  const std::map<std::string, std::string> causes = {
      {"{% include '" + secret + "' %}", "no loader"},
      {"{{ messages.__class__.__mro__ }}", "unsafe"},
      {"{{ raise_exception.__globals__['sys'] }}", "unsafe"},
      {"{{ messages[0].content['__class__'] }}", "unsafe"},
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "seconds"},
      {"{{ 'x' * 10**10 }}", "GiB of memory"},
      {"{{ 'x' * 10**7 }}", "10000000 characters"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"},
      {"{% for %}", "Expected an expression"},
  };
  for (const auto& [source, cause] : causes) {
    use({.chat_template = source});
    EXPECT_TRUE(fails_with([&] { encode(two_turns); }, {path_, "template", cause})) << source;
  }
}

TEST_F(ChatEncoderTest, AFileTakesThePlaceOfTheModelsTemplate) {
  use({.chat_template = chatml_template},
      write_file(folder_ / "chat.jinja",
                 "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %};"
                 "{% endfor %}\r\n"));
  EXPECT_EQ(shown(two_turns), (Texts{"<s>Hi;«Yes?</s>»", "<s>Hi;Yes?;Bye;«a pity</s>»"}));
}

TEST_F(ChatEncoderTest, ALongChatIsRenderedWholeOnlyOnce) {
  use({.chat_template = "{% if 12 < messages|length < 999 %}{{ raise_exception('in vain') }}"
                        "{% endif %}" +
                        std::string(chatml_template)});
  const std::vector<Sequence> sequences = encode(chat_of(500));
  ASSERT_EQ(sequences.size(), 1);
  EXPECT_EQ(stretches_of(sequences).size(), 500);
}

TEST_F(ChatEncoderTest, TheTurnsOfALongChatAreThoseThatEachHasAlone) {
  const std::string numbering = R"(
    {%- for message in messages %}{{ loop.index ~ message.content ~ eos_token }}{% endfor %}
    {%- if add_generation_prompt %}{{ messages | length + 1 }}{% endif %})";
  const std::string forgetting = R"(
    {%- for message in messages[-15:] %}{{ message.content + eos_token }}{% endfor %})";
  for (const std::string& source :
       Texts{chatml_template, numbering, forgetting, opening_template}) {
    SCOPED_TRACE(source);
    use({.adds_space = true, .chat_template = source});
    const std::vector<Stretch> together = stretches_of(encode(chat_of(12)));
    ASSERT_EQ(together.size(), 12);
    for (int turns = 1; turns <= 12; ++turns) {
      Chat chat = chat_of(turns);
      for (Message& message : chat.messages) message.learned = &message == &chat.messages.back();
      const Stretch alone = stretches_of(encode(chat)).at(0);
      EXPECT_EQ(together[turns - 1].prompt, alone.prompt);
      EXPECT_EQ(together[turns - 1].reply, alone.reply);
    }
  }
}

TEST_F(ChatEncoderTest, OfTheTurnsPastTheLengthOnlyTheFirstAndTheLastAreEncoded) {
  use({.chat_template = opening_template});
  const std::vector<Sequence> all = encode(chat_of(30));
  EXPECT_EQ(encode(chat_of(30), all[1].length()), (std::vector{all[0], all[1], all[2], all[29]}));
  use({.chat_template = chatml_template});
  const Sequence whole = encode(chat_of(30)).at(0);
  const std::vector<Sequence> cut = encode(chat_of(30), 1);
  EXPECT_EQ(cut.at(0).tokens, whole.tokens);
  EXPECT_EQ(stretches_of(cut).size(), 2);
}

}  // namespace
}  // namespace chat_encoder_test
}  // namespace einloom::models
