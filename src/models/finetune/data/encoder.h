// From what a row says to tokens with a loss.
#pragma once

#include <einloom/error.h>

#include "models/finetune/chat/chat_encoder.h"
#include "models/finetune/data/example.h"
#include "models/finetune/data/records.h"

namespace einloom::models {

struct EncodingOptions {
  /// Of a chat that is longer, not all turns are encoded.
  std::int64_t longest = 0;
  /// Whether the data's own spellings of control tokens become those tokens.
  bool parse_special = false;
  /// Whether prompts and completions go without the template.
  bool raw = false;
};

/// Ends the reading, since the template and not the row is at fault.
struct TemplateFault : Error {
  using Error::Error;
};

class Encoder {
 public:
  Encoder(const Tokenizer& tokenizer, ChatTemplate chat_template, const EncodingOptions& options)
      : tokenizer_(tokenizer), template_(std::move(chat_template)), options_(options) {}

  struct Encoded {
    Example example;  // without sequences for an empty text
    /// It spells a control token, which stayed text.
    bool spells_control = false;
    /// It came with the template's markers, which became tokens.
    bool has_markers = false;
  };

  /// Throws an `Error` with the cause if the row is bad, or a `TemplateFault`.
  Encoded encode(const Record& record);

  const ChatTemplate& chat_template() const { return template_; }
  bool used_template() const { return chats_.has_value() || saw_markers_; }

 private:
  std::vector<Sequence> encode(const Prose& prose, Encoded& encoded);
  std::vector<Sequence> encode(const Completion& pair, Encoded& encoded);
  std::vector<Sequence> encode(Chat chat, Encoded& encoded);
  std::vector<Sequence> encode(const Sequence& ready, Encoded& encoded) const;

  std::string as_text(const std::string& text, Encoded& encoded) const;
  bool starts_with_marker(std::string_view text) const;
  /// The length of `text` up to a last token that ends a turn, if only blanks follow that.
  std::optional<std::size_t> before_end_marker(std::string_view text) const;

  const Tokenizer& tokenizer_;
  ChatTemplate template_;
  EncodingOptions options_;
  std::optional<ChatEncoder> chats_;  // from the first chat on, since it starts Python
  bool saw_markers_ = false;
};

}  // namespace einloom::models
