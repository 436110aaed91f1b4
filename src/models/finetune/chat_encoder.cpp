#include "models/finetune/chat_encoder.h"

#include <einloom/files.h>

#include <algorithm>

#include "base/error.h"

namespace einloom::models {
namespace {

void add_turn(std::vector<Sequence>& sequences, Sequence next) {
  if (!sequences.empty()) {
    const Sequence& last = sequences.back();
    if (std::ranges::mismatch(last.tokens, next.tokens).in1 == last.tokens.end()) {
      std::copy(last.learned.begin(), last.learned.end(), next.learned.begin());
      sequences.pop_back();
    }
  }
  sequences.push_back(std::move(next));
}

}  // namespace

EncodedChat ChatEncoder::encode(const Chat& chat, std::int64_t length) {
  std::span messages(chat.messages);
  while (!messages.back().learned) messages = messages.first(messages.size() - 1);
  std::vector<Sequence> sequences;
  for (std::size_t count = 1; count <= messages.size(); ++count) {
    // Once a turn is too long, only the length of the last matters.
    if (!sequences.empty() && sequences.back().length() > length) count = messages.size();
    if (!messages[count - 1].learned) continue;
    const auto [turn, refusal] = renderer_.render(messages.first(count));
    if (refusal) return {.refusal = "the chat template refuses it: " + *refusal};
    try {
      add_turn(sequences, encode_completion(tokenizer_, turn.prompt, turn.reply));
    } catch (const Error& error) {
      return {.refusal = error.what()};
    }
  }
  return {std::move(sequences)};
}

ChatTemplate find_chat_template(const Tokenizer& tokenizer, const std::string& model,
                                const std::string& path, const std::string& date) {
  const auto spelled = [&](std::optional<Token> token) {
    return token ? tokenizer.spell({*token}) : "";
  };
  ChatTemplate found{model, tokenizer.chat_template(), spelled(tokenizer.bos()),
                     spelled(tokenizer.eos()), date};
  if (!path.empty()) {
    const Array text = load_text(path);
    found.path = path;
    found.source.assign(reinterpret_cast<const char*>(text.bytes().data()), text.size());
  }
  return found;
}

}  // namespace einloom::models
