// The text on which a merge sees the model's activations, and on which it is then measured.
#pragma once

#include <string>
#include <vector>

#include "models/finetune/chat/chat_template.h"
#include "models/finetune/sequence.h"
#include "models/merge/merge.h"

namespace einloom::models {

struct SampleText {
  /// They share no example, unless there is only one.
  std::vector<Sequence> calibration, measurement;
};

/// A random choice of whole examples from the options' data, of about their `tokens` in all.
SampleText sample_data(const MergeOptions& options, const Tokenizer& tokenizer,
                       const ChatTemplate& chat_template, std::uint64_t key);

/// A dozen everyday requests with their answers, or as many as make about `tokens`.
SampleText sample_everyday_chats(const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                                 std::int64_t tokens);

}  // namespace einloom::models
