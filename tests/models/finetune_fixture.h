// Running `einloom finetune` on a tiny model.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "base/random.h"
#include "models/chat_templates.h"
#include "models/finetune/tokenizer.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

inline std::string sentences(int count, std::uint64_t key) {
  const char* const words[] = {"warp", "weft", "shuttle", "heddle", "bobbin"};
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += fmt::format("The {} meets the {}. ", words[random_bits(key, 2 * i) % 5],
                        words[random_bits(key, 2 * i + 1) % 5]);
  }
  return text;
}

inline std::string chats(int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) {
    const Json messages = {{{"role", "user"}, {"content", std::to_string(i)}},
                           {{"role", "assistant"}, {"content", sentences(1, i)}}};
    lines += Json{{"messages", messages}}.dump() + "\n";
  }
  return lines;
}

inline ::testing::AssertionResult is_refused(const Finished& run, const std::string& cause) {
  if (run.status == 2 && run.out.empty() && run.err.find(cause) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << run.status << ": " << run.err;
}

/// Of the tokens from `first` on.
inline double mean_loss(const models::Tokenizer& tokenizer, const models::Tokens& tokens,
                        const std::vector<double>& logits, std::size_t first) {
  double loss = 0;
  for (std::size_t next = first; next < tokens.size(); ++next) {
    const auto row = std::span(logits).subspan((next - 1) * tokenizer.size(), tokenizer.size());
    double odds = 0;
    for (const double logit : row) odds += std::exp(logit - row[tokens[next]]);
    loss += std::log(odds);
  }
  return loss / static_cast<double>(tokens.size() - first);
}

/// Through libllama, because llama-perplexity may exit before its logging thread prints the result.
inline double held_out_perplexity(const std::string& model, const std::string& adapter = "") {
  constexpr int texts = 7, length = 64;
  const models::Tokenizer tokenizer(model);
  double loss = 0;
  for (int text = 0; text < texts; ++text) {
    models::Tokens tokens = tokenizer.encode_start(sentences(20, 99 + text));
    EXPECT_GE(tokens.size(), length);
    tokens.resize(length);
    loss += mean_loss(tokenizer, tokens, llama_cpp_logits(model, tokens, adapter), length / 2);
  }
  return std::exp(loss / texts);
}

class Finetune : public ::testing::Test {
 protected:
  Words command(const Words& options) const {
    return Words{built_program("einloom"),
                 "finetune",
                 "--model",
                 model_,
                 "--data",
                 data_,
                 "-o",
                 output_,
                 "--threads",
                 "1",
                 "--json"} +
           options;
  }

  Finished run(const Words& options) const { return run_command(command(options)); }

  Json report(const Words& options) const {
    const Finished finished = run(options);
    EXPECT_EQ(finished.status, 0) << finished.err;
    return Json::parse(finished.out);
  }

  /// Runs the shell's `action` once the log has a few rows. There `$$` is the run, and "$@" its
  /// command. The run starts after `prelude`.
  Finished run_and_then(const std::string& action, const Words& options,
                        const std::string& prelude = "") const {
    const std::string script = R"(cd "$0"; rm -f out.loss.csv
        (until [ -e out.loss.csv ] && [ $(wc -l < out.loss.csv) -gt 5 ]; do
           kill -0 $$ || exit; sleep 0.01
         done
        )" + action + ") &\n" + prelude +
                               "\nexec \"$@\"";
    return run_command(Words{"sh", "-c", script, folder_.path()} + command(options));
  }

  Finished run_until(const std::string& signal, const Words& options) const {
    return run_and_then("kill -s " + signal + " $$", options);
  }

  void use_text() { data_ = write_file(folder_ / "data.txt", sentences(100, 1)); }

  TemporaryFolder folder_;
  std::string model_ =
      TinyModel{.type = GGML_TYPE_Q4_0, .chat_template = chatml_template}.write(folder_ / "base");
  std::string data_ = write_file(folder_ / "data.jsonl", chats(60));
  std::string output_ = folder_ / "out.gguf";
};

}  // namespace einloom::testing
