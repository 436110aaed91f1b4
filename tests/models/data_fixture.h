// Reading training data with a tiny model's vocabulary.
#pragma once

#include <gtest/gtest.h>

#include "models/chat_templates.h"
#include "models/finetune/data/corpus.h"
#include "models/tiny_model.h"
#include "support/files.h"

namespace einloom::models {

class DataTest : public ::testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  Corpus read_path(const std::string& path) {
    const std::string model = model_.write(folder_ / "model.gguf");
    tokenizer_.emplace(model);
    Encoder encoder(*tokenizer_, find_chat_template(*tokenizer_, model, "", "2025-01-31"),
                    encoding_);
    return read_corpus({path}, encoder, reading_);
  }

  Corpus read(const std::string& contents, const std::string& name = "data.jsonl") {
    return read_path(testing::write_file(folder_ / name, contents));
  }

  /// Each sequence, with braces around what is learned.
  Texts shown(const ExampleList& examples) const {
    Texts texts;
    for (const Example& example : examples) {
      for (const Sequence& sequence : example.sequences) texts.push_back(shown(sequence));
      for (const Sequence& sequence : example.rejected) texts.push_back("not " + shown(sequence));
    }
    return texts;
  }

  std::string shown(const Sequence& sequence) const {
    const auto& [tokens, learned] = sequence;
    std::string text;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (learned[i] && !learned.at(i - 1)) text += '{';
      text += tokenizer_->spell({tokens[i]});
      if (learned[i] && (i + 1 == tokens.size() || !learned[i + 1])) text += '}';
    }
    return text;
  }

  Texts texts_of(const std::string& contents, const std::string& name = "data.jsonl") {
    return shown(read(contents, name).examples);
  }

  testing::TemporaryFolder folder_;
  /// A chat is as "<s>[user]Hi</s>[assistant]".
  testing::TinyModel model_{
      .chat_template =
          "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
          "{% if add_generation_prompt %}[assistant]{% endif %}"};
  EncodingOptions encoding_{.longest = 512};
  ReadingOptions reading_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace einloom::models
