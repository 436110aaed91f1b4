#include "models/finetune/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "models/finetune/libllama.h"

namespace einloom::models {
namespace {

constexpr std::string_view text_mark = "\xEF\xB7\x90";

std::optional<Token> if_any(llama_token token) {
  return token == LLAMA_TOKEN_NULL ? std::nullopt : std::optional(token);
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path)
    : model_(load_llama_model(path, /*vocabulary_only=*/true)),
      vocabulary_(LLAMA(model_get_vocab)(model_.get())),
      controls_(256) {
  if (LLAMA(vocab_type)(vocabulary_) == LLAMA_VOCAB_TYPE_NONE) {
    fail("{}: it has no tokenizer, so it cannot be trained on text", path);
  }
  for (Token token = 0; token < size(); ++token) {
    if (ends_turn(token)) stops_.push_back(token);
    const int attributes = LLAMA(vocab_get_attr)(vocabulary_, token);
    if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) == 0) continue;
    const std::string spelling = LLAMA(vocab_get_text)(vocabulary_, token);
    if (spelling.empty()) continue;
    controls_[static_cast<unsigned char>(spelling.front())].push_back({spelling, token});
  }
  for (std::vector<Control>& controls : controls_) {
    std::ranges::sort(controls, std::greater(),
                      [](const Control& control) { return control.spelling.size(); });
  }
}

const Tokenizer::Control* Tokenizer::control_at(std::string_view text) const {
  for (const Control& control : controls_[static_cast<unsigned char>(text.front())]) {
    if (text.starts_with(control.spelling)) return &control;
  }
  return nullptr;
}

std::string Tokenizer::as_text(std::string_view text) const {
  if (text.find(text_mark) != std::string_view::npos) fail("it holds the noncharacter U+FDD0");
  std::string marked;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (control_at(text) != nullptr) marked += text_mark;
    marked += text.front();
  }
  return marked;
}

std::string Tokenizer::without_marks(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; (at = text.find(text_mark)) != std::string_view::npos;) {
    plain += text.substr(0, at);
    text.remove_prefix(at + text_mark.size());
  }
  return plain += text;
}

void Tokenizer::append(Tokens& tokens, std::string_view text, bool parse_controls) const {
  if (text.empty()) return;
  const AssertionsThrow assertions;
  const std::size_t start = tokens.size();
  // A negative count is the room that it needs.
  for (auto count = -static_cast<std::int32_t>(text.size() / 2 + 8); count < 0;) {
    tokens.resize(start - count);
    try {
      count = LLAMA(tokenize)(vocabulary_, text.data(), static_cast<std::int32_t>(text.size()),
                              &tokens[start], -count, /*add_special=*/false, parse_controls);
    } catch (const std::exception& error) {
      fail("the model's vocabulary cannot spell its text ({})", error.what());
    }
    if (count >= 0) tokens.resize(start + count);
  }
}

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  if (text.find(text_mark) == std::string_view::npos) {
    append(tokens, text, /*parse_controls=*/true);
    return tokens;
  }
  // llama.cpp too tokenizes the stretches between control tokens one by one.
  std::string stretch;
  while (!text.empty()) {
    const bool marked = text.starts_with(text_mark);
    if (marked) text.remove_prefix(text_mark.size());
    if (text.empty()) break;
    const Control* control = marked ? nullptr : control_at(text);
    if (control == nullptr) {
      stretch += text.front();
    } else {
      append(tokens, stretch, /*parse_controls=*/false);
      tokens.push_back(control->token);
      stretch.clear();
    }
    text.remove_prefix(control == nullptr ? 1 : control->spelling.size());
  }
  append(tokens, stretch, /*parse_controls=*/false);
  return tokens;
}

Tokens Tokenizer::encode_start(std::string_view text) const {
  Tokens tokens = encode(text);
  if (adds_bos() && (tokens.empty() || tokens.front() != bos())) {
    tokens.insert(tokens.begin(), *bos());
  }
  return tokens;
}

Tokens Tokenizer::encode_continuation(std::string_view text) const {
  if (LLAMA(vocab_type)(vocabulary_) != LLAMA_VOCAB_TYPE_SPM) return encode(text);
  // The space goes before a character that is part of no longer token, and is cut off with it.
  const std::string lead = "\x01";
  const Tokens before = encode(lead), tokens = encode(lead + std::string(text));
  return {std::ranges::mismatch(before, tokens).in2, tokens.end()};
}

Tokens Tokenizer::encode_after(Token special, std::string_view text) const {
  Tokens tokens = encode(LLAMA(vocab_get_text)(vocabulary_, special) + std::string(text));
  tokens.erase(tokens.begin());
  return tokens;
}

Tokens Tokenizer::encode_exactly(std::string_view text) const {
  Tokens spaced = encode_continuation(text);
  if (spell(encode("a")) != " a") return spaced;
  const auto special = [this](Token token) { return is_special(token); };
  auto at = std::ranges::find_if(spaced, special);
  Tokens tokens(spaced.begin(), at);
  while (at != spaced.end()) {
    tokens.push_back(*at++);
    const auto end = std::find_if(at, spaced.end(), special);
    if (at == end) continue;
    const Tokens stretch = encode_continuation(as_text(spell({at, end}).substr(1)));
    tokens.insert(tokens.end(), stretch.begin(), stretch.end());
    at = end;
  }
  return tokens;
}

std::string Tokenizer::spell(const Tokens& tokens) const {
  const AssertionsThrow assertions;
  std::string text;
  for (const Token token : tokens) {
    const auto write = [&](char* piece, std::int32_t room) {
      return LLAMA(token_to_piece)(vocabulary_, token, piece, room, 0, /*special=*/true);
    };
    const std::int32_t length = -write(nullptr, 0);
    text.resize(text.size() + length);
    write(text.data() + text.size() - length, length);
  }
  return text;
}

std::int64_t Tokenizer::size() const { return LLAMA(vocab_n_tokens)(vocabulary_); }

std::optional<Token> Tokenizer::bos() const { return if_any(LLAMA(vocab_bos)(vocabulary_)); }

bool Tokenizer::adds_bos() const { return LLAMA(vocab_get_add_bos)(vocabulary_) && bos(); }

std::optional<Token> Tokenizer::eos() const { return if_any(LLAMA(vocab_eos)(vocabulary_)); }

bool Tokenizer::ends_turn(Token token) const { return LLAMA(vocab_is_eog)(vocabulary_, token); }

bool Tokenizer::is_special(Token token) const {
  constexpr int special =
      LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_USER_DEFINED | LLAMA_TOKEN_ATTR_UNKNOWN;
  return (LLAMA(vocab_get_attr)(vocabulary_, token) & special) != 0;
}

std::vector<std::string> Tokenizer::control_spellings() const {
  std::vector<std::string> spellings;
  for (const std::vector<Control>& controls : controls_) {
    for (const Control& control : controls) spellings.push_back(control.spelling);
  }
  return spellings;
}

std::string Tokenizer::chat_template(const char* name) const {
  const char* source = LLAMA(model_chat_template)(model_.get(), name);
  return source != nullptr ? source : "";
}

}  // namespace einloom::models
