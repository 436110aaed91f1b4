// `einloom finetune`, from the command line to llama.cpp.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>

#include "base/random.h"
#include "models/chat_templates.h"
#include "models/finetune/tokenizer.h"
#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/command.h"
#include "support/files.h"
#include "support/mpirun.h"

namespace einloom::testing {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

std::string sentences(int count, std::uint64_t key) {
  const char* const words[] = {"warp", "weft", "shuttle", "heddle", "bobbin"};
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += fmt::format("The {} meets the {}. ", words[random_bits(key, 2 * i) % 5],
                        words[random_bits(key, 2 * i + 1) % 5]);
  }
  return text;
}

std::string chats(int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) {
    const Json messages = {{{"role", "user"}, {"content", std::to_string(i)}},
                           {{"role", "assistant"}, {"content", sentences(1, i)}}};
    lines += Json{{"messages", messages}}.dump() + "\n";
  }
  return lines;
}

::testing::AssertionResult is_refused(const Finished& run, const std::string& cause) {
  if (run.status == 2 && run.out.empty() && run.err.find(cause) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << run.status << ": " << run.err;
}

/// Through libllama, because llama-perplexity may exit before its logging thread prints the result.
double held_out_perplexity(const std::string& model, const std::string& adapter = "") {
  constexpr int texts = 7, length = 64, first_scored = length / 2;
  const models::Tokenizer tokenizer(model);
  double loss = 0;
  for (int text = 0; text < texts; ++text) {
    models::Tokens tokens = tokenizer.encode_start(sentences(20, 99 + text));
    EXPECT_GE(tokens.size(), length);
    tokens.resize(length);
    const std::vector<double> logits = llama_cpp_logits(model, tokens, adapter);
    for (int next = first_scored; next < length; ++next) {
      const auto row = std::span(logits).subspan((next - 1) * tokenizer.size(), tokenizer.size());
      double odds = 0;
      for (const double logit : row) odds += std::exp(logit - row[tokens[next]]);
      loss += std::log(odds);
    }
  }
  return std::exp(loss / (texts * (length - first_scored)));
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

  /// Sends the signal once the log has a few rows.
  Finished run_until(const std::string& signal, const Words& options) const {
    const std::string script = R"(log=$1; signal=$2; shift 2; rm -f "$log"
        (until [ -e "$log" ] && [ $(wc -l < "$log") -gt 5 ]; do kill -0 $$ || exit; sleep 0.01; done
         kill -s "$signal" $$) &
        exec "$@")";
    return run_command(Words{"sh", "-c", script, "sh", folder_ / "out.loss.csv", signal} +
                       command(options));
  }

  void use_text() { data_ = write_file(folder_ / "data.txt", sentences(100, 1)); }

  TemporaryFolder folder_;
  std::string model_ =
      TinyModel{.type = GGML_TYPE_Q4_0, .chat_template = chatml_template}.write(folder_ / "base");
  std::string data_ = write_file(folder_ / "data.jsonl", chats(40));
  std::string output_ = folder_ / "out.gguf";
};

TEST_F(Finetune, AnAdapterLowersThePerplexityThatLlamaCppMeasures) {
  use_text();
  const Json json = report({"--steps", "40", "--length", "64", "--rate", "0.01"});
  EXPECT_EQ(json["output"], output_);
  EXPECT_LT(json["perplexity"], json["perplexity_before"].get<double>() / 10);
  EXPECT_LT(held_out_perplexity(model_, output_), held_out_perplexity(model_) / 10);
}

TEST_F(Finetune, FullTrainingWritesAModelThatLlamaCppRuns) {
  use_text();
  EXPECT_TRUE(is_refused(run({"--full"}), "--full needs an f32, f16 or bf16 model"));
  TinyModel{.type = GGML_TYPE_F16, .tied = true, .rope_factors = true}.write(model_);
  const std::string base = read_file(model_);
  report({"--full", "--steps", "40", "--length", "64", "--rate", "0.01"});
  EXPECT_EQ(read_file(model_), base);
  EXPECT_EQ(read_file(output_).size(), base.size());
  EXPECT_LT(held_out_perplexity(output_), held_out_perplexity(model_) / 10);
}

TEST_F(Finetune, TheDefaultsTrainOnChatsAndLeaveThreeFiles) {
  const Finished finished = run({});
  ASSERT_EQ(finished.status, 0) << finished.err;
  const Json json = Json::parse(finished.out);
  EXPECT_TRUE(finished.err.starts_with("memory ")) << finished.err;
  EXPECT_EQ(json["training"]["examples"], 38);
  EXPECT_EQ(json["validation"]["examples"], 2);
  EXPECT_EQ(json["steps"], 3 * ((json["training"]["rows"].get<int>() + 3) / 4));
  EXPECT_LT(json["perplexity"], json["perplexity_before"]);
  EXPECT_EQ(folder_.names(),
            (Words{"base", "data.jsonl", "out.gguf", "out.loss.csv", "out.loss.svg"}));
  const std::string curve = read_file(folder_ / "out.loss.svg");
  EXPECT_NE(curve.find("<polyline"), curve.rfind("<polyline")) << "training and validation";
}

TEST_F(Finetune, PackingAndRecomputingLeaveThePerplexity) {
  const Words options = {"--steps", "1", "--validation", data_, "--batch", "40", "--length"};
  const Json alone = report(options + Words{"96"});
  const Json packed = report(options + Words{"300", "--recompute"});
  EXPECT_EQ(alone["validation"]["rows"], 40);
  EXPECT_LT(packed["validation"]["rows"], 20);
  for (const char* key : {"perplexity_before", "perplexity"}) {
    EXPECT_NEAR(packed[key].get<double>() / alone[key].get<double>(), 1, 1e-4) << key;
  }
}

TEST_F(Finetune, AnInterruptedRunResumesBitForBit) {
  const Words options = {"--steps", "200", "--length", "96", "--batch", "1", "--dropout", "0.1"};
  const Json whole = report(options);
  const std::string adapter = read_file(output_), curve = read_file(folder_ / "out.loss.svg");

  for (const std::string signal : {"INT", "TERM", "KILL"}) {
    SCOPED_TRACE(signal);
    write_file(output_, "the old output");
    const Words periodic = signal == "KILL" ? Words{"--checkpoint-every", "3"} : Words{};
    const Finished stopped = run_until(signal, options + periodic);
    ASSERT_EQ(stopped.status, signal == "KILL" ? 137 : 130) << stopped.err;
    EXPECT_EQ(read_file(output_), "the old output");

    const Json resumed = report(options);
    EXPECT_GE(resumed["resumed_at"], 3);
    if (signal != "KILL") {
      EXPECT_EQ(resumed["resumed_at"], Json::parse(stopped.out)["steps"]);
    }
    EXPECT_EQ(resumed["perplexity_before"], whole["perplexity_before"]);
    EXPECT_EQ(resumed["perplexity"], whole["perplexity"]);
    EXPECT_TRUE(read_file(output_) == adapter);
    EXPECT_TRUE(read_file(folder_ / "out.loss.svg") == curve);
  }
}

TEST_F(Finetune, ACheckpointIsOnlyForItsOwnRun) {
  use_text();
  const Words options = {"--steps", "100000", "--length", "32"};
  ASSERT_EQ(run_until("INT", options).status, 130);
  const std::string state = read_file(folder_ / "out.checkpoint/state.gguf");

  for (const Words& change : std::vector<Words>{{"--rate", "0.5"},
                                                {"--rank", "2"},
                                                {"--alpha", "2"},
                                                {"--seed", "2"},
                                                {"--batch", "2"},
                                                {"--dropout", "0.5"},
                                                {"--targets", "attn_q"}}) {
    EXPECT_TRUE(is_refused(run(options + change), "another run: its " + change[0] + " is"));
  }
  EXPECT_TRUE(is_refused(run({"--steps", "9", "--length", "32"}), "its number of steps is 100000"));
  write_file(data_, "A" + read_file(data_).substr(1));
  EXPECT_TRUE(is_refused(run(options), "its training data is"));
  TinyModel{.type = GGML_TYPE_Q8_0}.write(model_);
  EXPECT_TRUE(is_refused(run(options), "its --model is"));
  EXPECT_TRUE(read_file(folder_ / "out.checkpoint/state.gguf") == state);
}

TEST_F(Finetune, OutputsAreCheckedBeforeAnythingIsWritten) {
  const std::string base = read_file(model_), data = read_file(data_);
  std::filesystem::create_symlink(model_, folder_ / "link");
  std::filesystem::create_hard_link(data_, folder_ / "named.loss.svg");
  const Words before = folder_.names();
  for (const std::string& output : {model_, data_, folder_ / "link", folder_ / "named.gguf"}) {
    output_ = output;
    EXPECT_TRUE(is_refused(run({}), "would overwrite this input")) << output;
  }
  for (const std::string& output : {folder_ / "missing/out.gguf", folder_.path()}) {
    output_ = output;
    EXPECT_TRUE(is_refused(run({}), output + ": cannot be written"));
  }
  EXPECT_TRUE(read_file(model_) == base && read_file(data_) == data);
  EXPECT_EQ(folder_.names(), before);
}

TEST_F(Finetune, BadOptionsAreNamed) {
  for (const Words& bad : std::vector<Words>{{"--rate", "nan"},
                                             {"--rate", "0,1"},
                                             {"--steps", "0"},
                                             {"--rank", "-1"},
                                             {"--dropout", "1"},
                                             {"--seed", "-1"},
                                             {"--targets", "q_proj"},
                                             {"--length", "513"},
                                             {"--validation-split", "0.001"},
                                             {"--rank", "4", "--full"}}) {
    EXPECT_TRUE(is_refused(run(bad), bad[0])) << bad[0];
  }
  TinyModel{.keys = {{".attention.sliding_window", 32U}}}.write(model_);
  EXPECT_TRUE(is_refused(run({"--length", "33"}), "sliding window of 32"));
  EXPECT_EQ(folder_.names(), (Words{"base", "data.jsonl"}));
}

TEST_F(Finetune, ARunThatCannotFitIsRefused) {
  TinyModel{.keys = {{".context_length", 1U << 20}}}.write(model_);
  data_ = write_file(folder_ / "data.jsonl", R"({"text": "a"})"
                                             "\n"
                                             R"({"text": "b"})");
  EXPECT_TRUE(is_refused(run({"--length", "400000"}), "out of memory: even with recomputation"));
}

#ifdef EINLOOM_MPIEXEC
TEST_F(Finetune, SeveralProcessesTrainAsOneAndReportOnce) {
  const Words options = {"--steps", "6", "--length", "96", "--batch", "3", "--rate", "0.01"};
  const Json one = report(options);
  const Finished two = run_command(mpirun(2) + command(options));
  ASSERT_EQ(two.status, 0) << two.err;
  EXPECT_NEAR(Json::parse(two.out)["perplexity"].get<double>() / one["perplexity"].get<double>(), 1,
              1e-3);
  EXPECT_EQ(two.err.find("memory "), two.err.rfind("memory "));

  write_file(data_, "{}");
  const Finished refused = run_command(mpirun(2) + command(options));
  EXPECT_TRUE(is_refused(refused, "1 bad line"));
  EXPECT_EQ(refused.err.find("bad line"), refused.err.rfind("bad line"));
}
#endif

}  // namespace
}  // namespace einloom::testing
