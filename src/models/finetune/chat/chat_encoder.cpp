#include "models/finetune/chat/chat_encoder.h"

#include <einloom/files.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace einloom::models {
namespace {

void extend(Tokens& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// Turns the runs of one chat into sequences.
class TurnJoiner {
 public:
  explicit TurnJoiner(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void start_run() {
    text_.clear();
    past_.clear();
    continues_ = false;
  }

  void add(const Turn& turn, bool learned) {
    // A special token divides the text, so what comes before it need not be tokenized again.
    if (!past_.empty() && !tokenizer_.is_special(past_.back())) {
      past_.clear();
      continues_ = false;
    }
    const auto encode = [&](const std::string& text) {
      return past_.empty() ? tokenizer_.encode_start(text_ + text)
                           : tokenizer_.encode_after(past_.back(), text);
    };
    const Tokens both = encode(turn.prompt + turn.reply);
    if (learned) learn(encode(turn.prompt), both, turn.reply);
    extend(past_, both);
    text_ += turn.prompt + turn.reply;
  }

  bool exceeds(std::int64_t length) const {
    return !sequences_.empty() && sequences_.back().length() > length;
  }

  std::vector<Sequence> take() { return std::move(sequences_); }

 private:
  /// `both` is how llama-server tokenizes the prompt and the reply once they are past.
  void learn(const Tokens& prompt, const Tokens& both, const std::string& reply) {
    const auto [prompt_end, reply_start] = std::ranges::mismatch(prompt, both);
    const Tokens as_past(reply_start, both.end());
    const bool has_border = prompt_end == prompt.end();
    const Tokens written = has_border && spells(as_past, reply) ? as_past : encode_alone(reply);
    const auto stop =
        std::ranges::find_if(written, [&](Token t) { return tokenizer_.ends_turn(t); });
    if (written.end() - stop != 1) {
      fail(
          "its answer does not end with exactly one token that stops generation. Give a model "
          "that has an EOS token, and answers that do not hold it");
    }

    if (!continues_) sequences_.emplace_back();
    auto& [tokens, learned] = sequences_.back();
    extend(tokens, std::span(past_).subspan(tokens.size()));
    extend(tokens, prompt);
    learned.resize(std::max<std::size_t>(tokens.size(), 1), false);
    extend(tokens, written);
    learned.resize(tokens.size(), true);
    continues_ = has_border && written == as_past;
  }

  /// Some tokenizers put a space after each special token. Their models do write one before the
  /// first word, but not a second one, and none where a parser expects a tag or a name.
  bool spells(const Tokens& tokens, const std::string& reply) const {
    const std::string spelled = tokenizer_.spell(tokens), plain = Tokenizer::without_marks(reply);
    return !tokens.empty() && tokenizer_.ends_turn(tokens.back()) &&
           (spelled == plain || (plain.find_first_of(" <[") != 0 && spelled == " " + plain));
  }

  Tokens encode_alone(std::string_view reply) const {
    for (const Token stop : tokenizer_.stops()) {
      const std::string spelling = tokenizer_.spell({stop});
      if (spelling.empty() || !reply.ends_with(spelling)) continue;
      Tokens tokens = tokenizer_.encode_exactly(reply.substr(0, reply.size() - spelling.size()));
      tokens.push_back(stop);
      return tokens;
    }
    return {};
  }

  const Tokenizer& tokenizer_;
  std::vector<Sequence> sequences_;
  std::string text_;        // of this run so far
  Tokens past_;             // the same, as llama-server tokenizes it
  bool continues_ = false;  // whether `past_` starts with the last sequence
};

}  // namespace

EncodedChat ChatEncoder::encode(const Chat& chat, std::int64_t length) {
  std::vector<std::size_t> learned;
  for (std::size_t i = 0; i < chat.messages.size(); ++i) {
    if (chat.messages[i].learned) learned.push_back(i);
  }
  const auto messages = std::span(chat.messages).first(learned.back() + 1);
  TurnJoiner joiner(tokenizer_);
  for (std::span<const std::size_t> wanted(learned); !wanted.empty();) {
    // Once a turn is too long, only the length of the last matters.
    if (joiner.exceeds(length)) wanted = wanted.last(1);
    auto [turns, refusal] = renderer_.render_run(messages, chat.tools, wanted);
    if (refusal) return {.refusal = std::move(refusal)};
    joiner.start_run();
    try {
      for (const Turn& turn : turns) {
        wanted = wanted.subspan(1);
        joiner.add(turn, wanted.empty() || !joiner.exceeds(length));
      }
    } catch (const Error& error) {
      return {.refusal = error.what()};
    }
  }
  return {joiner.take()};
}

ChatTemplate find_chat_template(const Tokenizer& tokenizer, const std::string& model,
                                const std::string& path, const std::string& date) {
  const auto spelled = [&](std::optional<Token> token) {
    return token ? tokenizer.spell({*token}) : "";
  };
  ChatTemplate found{model, tokenizer.chat_template(), spelled(tokenizer.bos()),
                     spelled(tokenizer.eos()), date};
  for (const Token stop : tokenizer.stops()) found.stops.push_back(spelled(stop));
  found.controls = tokenizer.control_spellings();
  if (path.empty()) {
    found.tool_source = tokenizer.chat_template("tool_use");
    if (found.source.empty()) found.source = found.tool_source;
  } else {
    const Array text = load_text(path);
    found.path = path;
    found.source.assign(reinterpret_cast<const char*>(text.bytes().data()), text.size());
  }
  return found;
}

}  // namespace einloom::models
