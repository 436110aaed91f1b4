// What `einloom finetune` decides and shows without being asked, judged by llama.cpp's answers.
#include "models/finetune/lora_adapter.h"
#include "models/finetune_fixture.h"
#include "runtime/free_memory.h"

namespace einloom::testing {
namespace {

using Defaults = Finetune;

/// Every answer is "Yes, yes and yes again.", or `other` where it is given.
std::string agreeing(int count, const std::string& other = "") {
  std::string lines;
  for (int i = 0; i < count; ++i) {
    const std::string answer = other.empty() ? "Yes, yes and yes again." : other;
    lines += Json{{"prompt", std::to_string(i)}, {"completion", answer}}.dump() + "\n";
  }
  return lines;
}

void expect_right_answers(const Json& report) {
  ASSERT_FALSE(report["samples"].empty());
  for (const Json& sample : report["samples"]) {
    EXPECT_EQ(sample["after"], sample["expected"]);
    EXPECT_NE(sample["before"], sample["expected"]);
  }
}

TEST_F(Defaults, ARunEndsOnceItGivesEveryHeldOutAnswer) {
  write_file(data_, agreeing(200));
  const Words options = {"--lr", "0.01", "--targets", "all,lm_head"};
  const Json json = report(options);
  expect_right_answers(json);
  EXPECT_TRUE(json["ended_early"]);
  const Json told = report(options + Words{"--epochs", "3"});
  EXPECT_LT(json["steps"], told["steps"]);
  EXPECT_FALSE(told["ended_early"]);
}

TEST_F(Defaults, NoExampleIsCutUnlessAsked) {
  write_file(data_, agreeing(1) + agreeing(1, std::string(700, 'x')));
  EXPECT_TRUE(is_refused(run({}), "line 2: too long"));
  EXPECT_TRUE(is_refused(run({}), "the model's context allows 512. `--too-long cut`"));
  EXPECT_EQ(report({"--dry-run", "--too-long", "cut"})["truncated_lines"], Json({2}));
  EXPECT_EQ(report({"--dry-run", "--too-long", "skip"})["dropped_lines"], Json({2}));

  TinyModel{.chat_template = chatml_template, .keys = {{".context_length", 4096U}}}.write(model_);
  EXPECT_TRUE(is_refused(run({"--length", "512"}), "--length allows 512"));
  EXPECT_GT(report({"--steps", "2"})["training"]["learned_tokens"], 700);
}

TEST_F(Defaults, AnExampleThatTheMemoryCannotHoldIsNamed) {
  if (free_host_memory() > std::size_t{32} << 30) GTEST_SKIP() << "this machine could train it";
  TinyModel{.width = 256, .keys = {{".context_length", 1U << 20}}}.write(model_);
  write_file(data_, agreeing(1) + Json{{"input_ids", std::vector<int>(1'000'000, 20)}}.dump());
  const Words options = {"--rank", "1024", "--steps", "1"};
  EXPECT_TRUE(
      is_refused(run(options), "line 2: too long, with up to 999999 tokens, where the memory"));
  EXPECT_EQ(report(options + Words{"--too-long", "skip"})["dropped_lines"], Json({2}));
}

TEST_F(Defaults, TheBestStateIsWrittenAlsoAfterAStop) {
  // The more it learns of its own answers, the worse it does on these.
  write_file(data_, agreeing(4));
  const std::string held = write_file(folder_ / "held.jsonl", agreeing(2, "Yes, 0123456789"));
  const Words options = {"--validation", held, "--steps", "300", "--lr", "0.01"};
  const Json json = report(options);
  EXPECT_LT(json["best_step"], 100);
  const std::string adapter = read_file(output_);
  const Json measured = report({"--steps", "0", "--adapter", output_, "--validation", held});
  EXPECT_NEAR(measured["perplexity"].get<double>() / json["perplexity"].get<double>(), 1, 1e-5);

  const std::string late =
      "until [ $(wc -l < out.loss.csv) -gt 110 ]; do sleep 0.01; done; kill $$";
  ASSERT_EQ(run_and_then(late, options).status, 130);
  EXPECT_EQ(report(options)["best_step"], json["best_step"]);
  EXPECT_TRUE(read_file(output_) == adapter);
}

TEST_F(Defaults, ARunThatLackedTheMemoryToSharePrefixesResumesWithoutThem) {
  std::string lines;
  for (int i = 0; i < 80; ++i) {
    const std::string prompt = std::string(300, 'x') + std::to_string(i);
    lines += Json{{"prompt", prompt}, {"completion", "Yes."}}.dump() + "\n";
  }
  write_file(data_, lines);
  const Words options = {"--steps", "60", "--samples", "0"};
  const Json stopped = Json::parse(run_until("INT", options).out);
  EXPECT_EQ(stopped["training"]["rows"], 40);

  const std::string path = stopped["checkpoint"].get<std::string>() + "/run.txt";
  std::string notes = read_file(path);
  const std::string key = "shares prefixes = ";
  notes.at(notes.find(key) + key.size()) = '0';
  write_file(path, notes);
  EXPECT_EQ(report(options)["training"]["rows"], 80);
}

TEST_F(Defaults, AResumedEpochSaysWhichStepsItsLossCovers) {
  write_file(data_, agreeing(400));
  const Words options = {"--epochs", "1", "--batch", "1", "--samples", "0"};
  const int steps = Json::parse(run_until("INT", options).out)["steps"];
  const std::string told = run(options).err;
  EXPECT_NE(told.find(" since step " + std::to_string(steps) + ","), std::string::npos) << told;
}

TEST_F(Defaults, AStoppedRunLeavesAnAdapterToUseAndToContinueFrom) {
  use_text();
  const Words options = {"--length", "64", "--lr", "0.01"};
  const std::string late = "until [ $(wc -l < out.loss.csv) -gt 40 ]; do sleep 0.01; done; kill $$";
  const Finished stopped = run_and_then(late, options + Words{"--steps", "1000", "--rank", "4"});
  ASSERT_EQ(stopped.status, 130) << stopped.err;
  const std::string adapter = Json::parse(stopped.out)["stopped_adapter"];
  EXPECT_LT(held_out_perplexity(model_, adapter), held_out_perplexity(model_) / 5);

  output_ = folder_ / "new/folder/more.gguf";
  const Json more = report(options + Words{"--adapter", adapter, "--steps", "5"});
  EXPECT_LT(more["perplexity_before"],
            Json::parse(stopped.out)["perplexity_before"].get<double>() / 5);
  EXPECT_EQ(models::read_lora_adapter(output_).weights[0].rank(), 4);
}

TEST_F(Defaults, ADryRunAndAnEvaluationWriteNothing) {
  output_ = folder_ / "new/out.gguf";
  const Json dry = report({"--dry-run"}), evaluated = report({"--steps", "0"});
  EXPECT_GT(dry["planned_steps"], 0);
  EXPECT_GT(dry["expected_seconds"], 0);
  EXPECT_TRUE(dry["output"].is_null() && evaluated["output"].is_null());
  EXPECT_EQ(folder_.names(), (Words{"base", "data.jsonl"}));
  EXPECT_EQ(evaluated["perplexity"], report({"--steps", "1"})["perplexity_before"]);
}

TEST_F(Defaults, AnAdapterRecordsItsBaseAndItsTemplate) {
  const std::string file = write_file(folder_ / "own.jinja", header_template);
  report({"--steps", "1", "--chat-template", file});
  const Metadata keys = models::read_lora_adapter(output_).keys;
  EXPECT_EQ(models::text_of_key(keys, models::chat_template_key), header_template);
  EXPECT_EQ(models::text_of_key(keys, models::base_name_key), "base");
  EXPECT_TRUE(models::text_of_key(keys, models::base_fingerprint_key).starts_with("a file with"));
}

TEST_F(Defaults, LlamaCppAppliesAdaptersOfTheEmbeddingAndTheOutput) {
  TinyModel{}.write(model_);
  const std::string prompt = sentences(4, 1), text = prompt + "Yes.</s>";
  write_file(data_, Json{{"prompt", prompt}, {"completion", "Yes."}}.dump());
  const Json json = report(
      {"--targets", "embed_tokens,output", "--steps", "5", "--lr", "0.01", "--validation", data_});
  const models::Tokenizer tokenizer(model_);
  const models::Tokens tokens = tokenizer.encode_start(text);
  const double measured = std::exp(
      mean_loss(tokenizer, tokens, llama_cpp_logits(model_, tokens, output_), tokens.size() - 5));
  EXPECT_NEAR(measured / json["perplexity"].get<double>(), 1, 1e-3);
  EXPECT_LT(measured, json["perplexity_before"].get<double>() / 2);

  TinyModel{.tied = true}.write(model_);
  EXPECT_TRUE(report({"--targets", "lm_head", "--steps", "1"})["needs_merging"]);
}

TEST_F(Defaults, AModelLearnsToStopThoughItsEndOfTurnIsUntrained) {
  write_file(data_, agreeing(8, "Yes."));
  for (const bool tied : {false, true}) {
    TinyModel{.tied = tied, .has_untrained_end = true, .chat_template = chatml_template}.write(
        model_);
    const Finished finished = run({"--lr", "0.01"});
    EXPECT_NE(finished.err.find("has not learned <|im_end|>"), std::string::npos) << finished.err;
    expect_right_answers(Json::parse(finished.out));
  }
  TinyModel{.chat_template = chatml_template}.write(model_);
  EXPECT_EQ(run({"--dry-run"}).err.find("has not learned"), std::string::npos);
}

TEST_F(Defaults, PreferencesRaiseTheChosenAnswerInLlamaCpp) {
  TinyModel{}.write(model_);
  std::string lines;
  for (int i = 0; i < 100; ++i)
    lines += Json{{"prompt", std::to_string(i)}, {"chosen", "=yes yes"}, {"rejected", "=no no no"}}
                 .dump() +
             "\n";
  write_file(data_, lines);
  const Json json = report({"--steps", "20"});
  EXPECT_NEAR(json["validation_loss_before"], std::log(2), 1e-5);
  EXPECT_EQ(json["validation_accuracy"], 1);
  EXPECT_TRUE(json["perplexity"].is_null());

  const models::Tokenizer tokenizer(model_);
  const auto gain = [&](const std::string& text) {
    const models::Tokens tokens = tokenizer.encode_start(text);
    return mean_loss(tokenizer, tokens, llama_cpp_logits(model_, tokens), 2) -
           mean_loss(tokenizer, tokens, llama_cpp_logits(model_, tokens, output_), 2);
  };
  EXPECT_GT(gain("7=yes yes"), 0);
  EXPECT_LT(gain("7=no no no"), 0);

  output_ = folder_ / "full.gguf";
  EXPECT_TRUE(is_refused(run({"--full"}), "Leave out --full"));
  write_file(data_, lines + agreeing(1));
  EXPECT_TRUE(is_refused(run({}), "line 101 has not"));
}

}  // namespace
}  // namespace einloom::testing
