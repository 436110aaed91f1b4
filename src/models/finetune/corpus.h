// A file of training data as tokens.
#pragma once

#include "models/finetune/sequence.h"

namespace einloom::models {

/// What stays on one side of the validation split: a line, or a piece of a plain text.
using Example = std::vector<Sequence>;

struct Corpus {
  std::vector<Example> examples;
  bool is_plain_text = false;

  std::vector<std::int64_t> truncated_lines;  // lost their end
  std::vector<std::int64_t> dropped_lines;    // lost all that there was to learn
  std::int64_t needed_length = 0;             // with which none would have
  std::vector<std::int64_t> control_lines;    // spell a control token
};

struct CorpusOptions {
  /// The most tokens that the model reads at once. A sequence has one more, the last label.
  std::int64_t length = 512;
  /// Whether the data's own spellings of control tokens become those tokens.
  bool parse_special = false;
  /// A Jinja file, in place of the model's template.
  std::string chat_template;
  /// As in `ChatTemplate`.
  std::string date;
};

/// Throws, with their numbers, if there are bad lines. `model` is the tokenizer's file.
Corpus read_corpus(const std::string& path, const std::string& model, const Tokenizer& tokenizer,
                   const CorpusOptions& options);

}  // namespace einloom::models
