// Files of training data as examples.
#pragma once

#include "models/finetune/data/encoder.h"

namespace einloom::models {

struct Corpus {
  /// None is cut or divided yet.
  ExampleList examples;
  /// Bad lines, and those that the data marks as not to be learned.
  std::vector<Place> skipped;
  std::set<std::string> unused_keys;
  /// What the user should know, in lines.
  std::string account;
};

struct ReadingOptions {
  Columns columns;
  bool skip_bad_lines = false;
};

/// Throws, with their numbers, if there are bad lines that may not be skipped.
Corpus read_corpus(const std::vector<std::string>& paths, Encoder& encoder,
                   const ReadingOptions& options);

}  // namespace einloom::models
