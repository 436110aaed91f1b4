// `einloom finetune`, from the command line to llama.cpp.
#include <filesystem>

#include "models/finetune_fixture.h"
#include "runtime/free_memory.h"
#include "support/mpirun.h"

namespace einloom::testing {
namespace {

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
  EXPECT_LT(held_out_perplexity(output_), held_out_perplexity(model_) / 10);
}

TEST_F(Finetune, AFullModelKeepsStepsThatSixteenBitsWouldLose) {
  // One sequence, so that llama.cpp can measure just what the run validates on.
  const std::string text = sentences(2, 1) + "End.</s>";
  data_ = write_file(folder_ / "data.txt", text);
  for (const ggml_type type : {GGML_TYPE_BF16, GGML_TYPE_F16}) {
    TinyModel{.type = type}.write(model_);
    const Json json = report({"--full", "--steps", "2", "--length", "64", "--validation", data_});
    const models::Tokenizer tokenizer(output_);
    const models::Tokens tokens = tokenizer.encode_start(text);
    const double measured =
        std::exp(mean_loss(tokenizer, tokens, llama_cpp_logits(output_, tokens), 1));
    EXPECT_NEAR(measured / json["perplexity"].get<double>(), 1, 1e-4);
    EXPECT_LT(measured / json["perplexity_before"].get<double>(), 0.99);
  }
}

TEST_F(Finetune, TheDefaultsTrainOnChatsAndLeaveThreeFiles) {
  const Finished finished = run({});
  ASSERT_EQ(finished.status, 0) << finished.err;
  const Json json = Json::parse(finished.out);
  for (const char* line : {"\nexample ", "assistant\\n«The ", "\nplan ", "\nmemory ", "\ntime "})
    EXPECT_NE(finished.err.find(line), std::string::npos) << line << finished.err;
  EXPECT_EQ(json["training"]["examples"], 55);
  EXPECT_EQ(json["validation"]["examples"], 5);
  EXPECT_GE(json["steps"], 200);
  EXPECT_EQ(json["samples"].size(), 3);
  EXPECT_LT(json["perplexity"], json["perplexity_before"]);
  EXPECT_EQ(folder_.names(),
            (Words{"base", "data.jsonl", "out.gguf", "out.loss.csv", "out.loss.svg"}));
  const std::string curve = read_file(folder_ / "out.loss.svg");
  EXPECT_NE(curve.find("<polyline"), curve.rfind("<polyline")) << "training and validation";
}

TEST_F(Finetune, PackingAndRecomputingLeaveThePerplexity) {
  const Words options = {"--steps", "1", "--validation", data_, "--batch", "60", "--length"};
  const Json alone = report(options + Words{"96"});
  const Json packed = report(options + Words{"300", "--recompute"});
  EXPECT_EQ(alone["validation"]["rows"], 60);
  EXPECT_LT(packed["validation"]["rows"], 30);
  for (const char* key : {"perplexity_before", "perplexity"}) {
    EXPECT_NEAR(packed[key].get<double>() / alone[key].get<double>(), 1, 1e-4) << key;
  }
}

TEST_F(Finetune, AnInterruptedRunResumesBitForBit) {
  const Words options = {"--steps", "200", "--length", "96", "--batch", "1", "--dropout", "0.1"};
  const Json whole = report(options);
  const std::string adapter = read_file(output_), curve = read_file(folder_ / "out.loss.svg");
  report({"--steps", "1"});
  const std::string older = read_file(output_);

  for (const std::string signal : {"INT", "TERM", "HUP", "KILL"}) {
    SCOPED_TRACE(signal);
    write_file(output_, older);
    const Words periodic = signal == "KILL" ? Words{"--checkpoint-every", "3"} : Words{};
    const Finished stopped = run_until(signal, options + periodic);
    ASSERT_EQ(stopped.status, signal == "KILL" ? 137 : 130) << stopped.err;
    EXPECT_TRUE(read_file(output_) == older);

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

// The files hold the first 20 steps, as commit 1c40951 wrote them.
TEST_F(Finetune, AnUnfinishedRunOfAnEarlierReleaseResumes) {
  model_ = TinyModel{}.write(folder_ / "f32");
  std::string text;
  for (int i = 0; i < 80; ++i) text += "The warp meets the weft. ";
  data_ = write_file(folder_ / "data.txt", text);
  std::filesystem::copy(EINLOOM_SOURCE_DIR "/tests/data/finetune-run", folder_.path(),
                        std::filesystem::copy_options::recursive);
  const Words options = {"--steps", "60",     "--length", "32",        "--batch",
                         "1",       "--rank", "1",        "--targets", "attn_q"};
  EXPECT_TRUE(is_refused(run(options), "its --rate is 0.01, but this run's is 0.0002"));
  const Json resumed = report(options + Words{"--rate", "0.01"});
  EXPECT_EQ(resumed["resumed_at"], 20);
  EXPECT_EQ(resumed["steps"], 60);

  // The adapter and the rate's schedule go on, and do not start anew.
  const std::string log = read_file(folder_ / "out.loss.csv");
  const auto cell = [](const std::string& text, int step, int column) {
    std::size_t at = text.find(fmt::format("\n{},", step));
    while (column-- > 0) at = text.find(',', at) + 1;
    return std::stod(text.substr(at));
  };
  report(options + Words{"--rate", "0.01"});
  const std::string fresh = read_file(folder_ / "out.loss.csv");
  EXPECT_EQ(cell(log, 21, 5), cell(fresh, 21, 5));
  EXPECT_NEAR(cell(log, 21, 3), cell(fresh, 21, 3), (cell(fresh, 1, 3) - cell(fresh, 21, 3)) / 4);
}

TEST_F(Finetune, AResumedRunKeepsItsRateWhateverTheDefaultIs) {
  const Words options = {"--steps", "200", "--length", "96", "--batch", "1"};
  ASSERT_EQ(run_until("INT", options + Words{"--rate", "0.0004"}).status, 130);
  const Json resumed = report(options);
  EXPECT_GT(resumed["resumed_at"], 0);
  EXPECT_EQ(resumed["rate"], 0.0004);
}

TEST_F(Finetune, ARunOutlivesItsTerminalUnderNohupAndTheReaderOfItsProgress) {
  const Words options = {"--steps", "200", "--length", "96", "--batch", "1"};
  EXPECT_EQ(run_and_then("kill -s HUP $$", options, "trap '' HUP").status, 0);
  const std::string reader = "mkfifo pipe; (read -r a; read -r b; read -r c; read -r d) < pipe &";
  EXPECT_EQ(run_and_then(":", options, reader + "exec 2> pipe").status, 0);
}

TEST_F(Finetune, ASecondRunOnTheSameFilesIsRefused) {
  const Words options = {"--steps", "100000", "--length", "96"};
  const std::string same_stem =
      R"("$1" finetune -m base --data data.jsonl -o out --steps 1 2>> errors;)";
  const Finished first = run_and_then(R"("$@" 2> errors;)" + same_stem + "kill $$", options);
  EXPECT_EQ(first.status, 130) << first.err;
  const std::string errors = read_file(folder_ / "errors");
  for (const std::string name : {"out.gguf", "out.loss.svg"})
    EXPECT_NE(errors.find(name + ": cannot be written: another program"), errors.npos) << errors;
  EXPECT_EQ(std::ranges::count(read_file(folder_ / "out.loss.csv"), '\n'),
            Json::parse(first.out)["steps"].get<int>() + 1);
}

TEST_F(Finetune, TheLogCountsExamplesAndNotTheRowsThatTheyShare) {
  ASSERT_EQ(run({"--steps", "1", "--batch", "60"}).status, 0);
  EXPECT_NE(read_file(folder_ / "out.loss.csv").find("\n1,1,55,"), std::string::npos);
}

TEST_F(Finetune, ABaseThatIsOverwrittenEndsTheRunUntilItIsBack) {
  // Wide enough for its matrices to stay in the file.
  TinyModel{.width = 128, .chat_template = chatml_template}.write(model_);
  const std::string base = read_file(model_);
  const Words options = {"--steps", "150", "--length",           "96",
                         "--batch", "1",   "--checkpoint-every", "2"};
  report(options);
  const std::string adapter = read_file(output_);

  for (const char* action :
       {"dd if=other of=base conv=notrunc 2> /dev/null", ": > base", "mv other base"}) {
    SCOPED_TRACE(action);
    write_file(output_, "");
    write_file(folder_ / "other", base.substr(0, base.size() - 4096) + std::string(4096, 0));
    EXPECT_TRUE(
        is_refused(run_and_then(action, options), "base: it was overwritten during the run"));
    EXPECT_EQ(read_file(output_), "");
    write_file(model_, base);
    EXPECT_GE(report(options)["resumed_at"], 4);
    EXPECT_TRUE(read_file(output_) == adapter);
  }
}

TEST_F(Finetune, ReplacesOnlyWhatTheSameKindOfRunWrote) {
  use_text();
  const Words lora = {"--steps", "1", "--length", "32"}, full = lora + Words{"--full"};
  TinyModel{}.write(model_);
  const auto is_kept = [&](const std::string& path, const Words& options) {
    const std::string before = read_file(path);
    const Finished refused = run(options);
    return refused.status == 2 &&
           refused.err.find(path + ": it exists and is no") != std::string::npos &&
           read_file(path) == before;
  };
  TinyModel{.type = GGML_TYPE_Q8_0}.write(output_);
  EXPECT_TRUE(is_kept(output_, lora) && is_kept(output_, full));

  for (const Words& options : {lora, full}) {
    write_file(output_, "");
    report(options);
    report(options);
    EXPECT_TRUE(is_kept(output_, options == lora ? full : lora));
  }
  const std::string trained = folder_ / "trained.gguf";
  std::filesystem::rename(output_, trained);
  ASSERT_EQ(run_command({llama_cpp_program("llama-quantize"), trained, output_, "Q8_0"}).status, 0);
  EXPECT_TRUE(is_kept(output_, full)) << "it has einloom's keys, but llama.cpp wrote it";

  std::filesystem::remove(output_);
  std::filesystem::create_directory(folder_ / "out.checkpoint");
  for (const char* name : {"out.loss.svg", "out.loss.csv", "out.checkpoint/run.txt",
                           "out.checkpoint/best.gguf", "out.checkpoint/adapter.gguf"}) {
    EXPECT_TRUE(is_kept(write_file(folder_ / name, "the user's"), lora)) << name;
    std::filesystem::remove(folder_ / name);
  }
  model_ = trained;
  report(full);
  EXPECT_LT(held_out_perplexity(output_), held_out_perplexity(trained));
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
  for (const std::string& output : {data_ + "/out.gguf", folder_.path()}) {
    output_ = output;
    EXPECT_TRUE(is_refused(run({}), output + ": cannot be written"));
  }
  EXPECT_TRUE(read_file(model_) == base && read_file(data_) == data);
  EXPECT_EQ(folder_.names(), before);
}

TEST_F(Finetune, BadOptionsAreNamed) {
  for (const Words& bad : std::vector<Words>{{"--rate", "nan"},
                                             {"--rate", "0,1"},
                                             {"--steps", "-1"},
                                             {"--rank", "-1"},
                                             {"--dropout", "1"},
                                             {"--seed", "-1"},
                                             {"--targets", "query"},
                                             {"--columns", "a=b"},
                                             {"--too-long", "drop"},
                                             {"--length", "513"},
                                             {"--validation-split", "0.001"},
                                             {"--rank", "4", "--full"}}) {
    EXPECT_TRUE(is_refused(run(bad), bad[0])) << bad[0];
  }
  TinyModel{
      .keys = {{".rope.scaling.original_context_length", 32U}, {".rope.scaling.type", "longrope"}},
      .extra_tensors = {{"rope_factors_long.weight", {8}}, {"rope_factors_short.weight", {8}}}}
      .write(model_);
  EXPECT_TRUE(is_refused(run({"--length", "33"}), "short context of 32"));
  EXPECT_EQ(folder_.names(), (Words{"base", "data.jsonl"}));
}

TEST_F(Finetune, ARunThatCannotFitIsRefused) {
  if (free_host_memory() > std::size_t{64} << 30) GTEST_SKIP() << "this machine could train it";
  TinyModel{.width = 256, .keys = {{".context_length", 1U << 20}}}.write(model_);
  const Json long_row = {{"input_ids", std::vector<int>(500'000, 20)}};
  data_ = write_file(folder_ / "data.jsonl", long_row.dump() + "\n" + long_row.dump());
  EXPECT_TRUE(is_refused(run({"--length", "1000000", "--batch", "1", "--rank", "1024"}),
                         "out of memory: even with recomputation"));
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
