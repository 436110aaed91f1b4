// A model's vocabulary, through libllama.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct llama_model;
struct llama_vocab;

namespace einloom::models {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

/// Turns text into the tokens that llama.cpp makes of it. The spelling of a control token, such as
/// "<|im_end|>", becomes that token, unless `as_text` has been over it.
class Tokenizer {
 public:
  /// Reads only the vocabulary of the GGUF file.
  explicit Tokenizer(const std::string& path);

  /// For the start of a sequence: with one BOS token, if the model wants it.
  Tokens encode_start(std::string_view text) const;
  /// For text that follows other text: without the space that some tokenizers put first.
  Tokens encode_continuation(std::string_view text) const;
  /// For text that follows a special token, as part of one text with it.
  Tokens encode_after(Token special, std::string_view text) const;
  /// Tokens that spell just this text. Some tokenizers also put a space after each special token.
  Tokens encode_exactly(std::string_view text) const;
  std::string spell(const Tokens& tokens) const;

  /// Marks the control tokens' spellings in `text`, so that they are encoded as characters,
  /// wherever the text ends up. Throws if it holds the mark, the noncharacter U+FDD0.
  std::string as_text(std::string_view text) const;
  /// Undoes `as_text`.
  static std::string without_marks(std::string_view text);

  std::int64_t size() const;
  std::optional<Token> bos() const;
  /// Whether sequences start with `bos()`.
  bool adds_bos() const;
  std::optional<Token> eos() const;
  /// Whether generation stops at this token.
  bool ends_turn(Token token) const;
  /// Those at which it does.
  const Tokens& stops() const { return stops_; }
  /// Whether text is divided at this token's spelling before anything else.
  bool is_special(Token token) const;
  std::vector<std::string> control_spellings() const;
  /// The Jinja source, of the usual template or of one such as "tool_use". Empty if there is none.
  std::string chat_template(const char* name = nullptr) const;

 private:
  struct Control {
    std::string spelling;
    Token token;
  };

  /// The longest control token with which `text` starts.
  const Control* control_at(std::string_view text) const;
  Tokens encode(std::string_view text) const;
  void append(Tokens& tokens, std::string_view text, bool parse_controls) const;

  std::unique_ptr<llama_model, void (*)(llama_model*)> model_;
  const llama_vocab* vocabulary_ = nullptr;
  std::vector<std::vector<Control>> controls_;  // by first byte, the longest first
  Tokens stops_;
};

}  // namespace einloom::models
