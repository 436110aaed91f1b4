// The training and validation data of a run.
#pragma once

#include "models/finetune/data/corpus.h"
#include "models/finetune/data/data_files.h"
#include "models/finetune/data/lengths.h"
#include "models/finetune/finetune.h"
#include "models/finetune/graph/language_model.h"

namespace einloom::models {

/// As the files have it, split for validation.
struct ReadData {
  ExampleList training, validation;
  bool has_preferences = false;
  bool used_template = false;
  std::vector<Place> skipped;  // of the training files
  std::set<std::string> unused_keys;
  /// What the user should know, in lines.
  std::string account;
};

/// Within a length.
struct RunData {
  Fitted training, validation;
  /// The limit if the user chose it, and else the longest sequence.
  std::int64_t length = 0;
  std::string account;
};

/// From `--length`, or else from the model. Throws if the model cannot take that length.
LengthLimit length_limit(const FinetuneOptions& options, const ModelFacts& model);

ReadData read_data(const FinetuneOptions& options, const DataFiles& files,
                   const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                   const LengthLimit& limit);

RunData fit_data(const ReadData& read, const LengthLimit& limit, const Tokenizer& tokenizer);

}  // namespace einloom::models
