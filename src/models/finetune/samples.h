// Showing the user an example, and the model's answers.
#pragma once

#include "models/finetune/data/example.h"
#include "models/finetune/finetune.h"

namespace einloom::models {

/// Lines for a terminal, with «» around what is learned. Long stretches lose their middle.
std::string show_example(const Example& example, const Tokenizer& tokenizer);

/// A model's file, and an adapter's or none.
struct ModelFiles {
  std::string model, adapter;
};

/// llama.cpp's answers to the prompts of up to `count` examples. Prose is continued from its start.
std::vector<Sample> answer_samples(std::span<const Example> examples, std::int64_t count,
                                   const Tokenizer& tokenizer, const ModelFiles& before,
                                   const std::optional<ModelFiles>& after, int threads);

}  // namespace einloom::models
