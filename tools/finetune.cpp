// einloom finetune
#include "models/finetune/finetune.h"

#include <einloom/cluster.h>

#include <cmath>
#include <csignal>

#include "base/error.h"
#include "print_json.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using models::FinetuneOptions;
using models::FinetuneReport;

/// The status that a shell gives a program that Ctrl-C has ended.
constexpr int interrupted = 128 + SIGINT;

Json to_json(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json perplexity(std::optional<double> loss) { return loss ? Json(std::exp(*loss)) : Json(); }

Json to_json(const models::DataSize& size) {
  return {{"examples", size.examples},
          {"rows", size.rows},
          {"tokens", size.tokens},
          {"learned_tokens", size.learned_tokens}};
}

void print_report_as_json(const FinetuneOptions& options, const FinetuneReport& report) {
  const Json object = {
      {"output", report.finished() ? Json(options.output) : Json()},
      {"checkpoint", report.finished() ? Json() : Json(report.checkpoint)},
      {"log", report.log},
      {"curve", report.curve},
      {"steps", report.steps},
      {"planned_steps", report.planned_steps},
      {"resumed_at", report.resumed_at},
      {"loss", to_json(report.training_loss)},
      {"perplexity_before", perplexity(report.validation_loss_before)},
      {"perplexity", perplexity(report.validation_loss)},
      {"tokens_per_second", to_json(report.tokens_per_second)},
      {"memory", report.memory},
      {"recompute", report.recomputed},
      {"training", to_json(report.training)},
      {"validation", to_json(report.validation)},
      {"truncated_lines", report.truncated_lines},
      {"dropped_lines", report.dropped_lines},
  };
  print_json(object);
}

void print_report(const FinetuneOptions& options, const FinetuneReport& report) {
  if (!report.finished()) {
    fmt::println("stopped after step {} of {}. The same command resumes from {}", report.steps,
                 report.planned_steps, report.checkpoint);
    return;
  }
  fmt::println("steps       {}{}", report.steps,
               report.tokens_per_second
                   ? fmt::format(", at {:.0f} tokens/s", *report.tokens_per_second)
                   : "");
  if (report.validation_loss) {
    const bool worse = report.validation_loss > report.validation_loss_before;
    fmt::println("perplexity  {:.4g} before, {:.4g} after{}",
                 std::exp(*report.validation_loss_before), std::exp(*report.validation_loss),
                 worse ? ", which is worse: try a lower --rate or fewer steps" : "");
  }
  fmt::println("loss curve  {}", report.curve);
  fmt::println("{:<12}{}", options.full ? "model" : "adapter", options.output);
}

FinetuneReport train([[maybe_unused]] const FinetuneOptions& options) {
#ifdef EINLOOM_HAS_FINETUNE
  return models::finetune(options);
#else
  fail("finetune needs llama.cpp's library for its tokenizer, and this build found none");
#endif
}

void run(const FinetuneOptions& options, bool as_json) {
  FinetuneReport report;
  try {
    report = train(options);
  } catch (const Error&) {
    if (process_rank() == 0) throw;
    throw CLI::RuntimeError(bad_input);  // the first process has the same error, and prints it
  }
  if (process_rank() == 0) (as_json ? print_report_as_json : print_report)(options, report);
  if (!report.finished()) throw CLI::RuntimeError(interrupted);
}

/// Unlike CLI11's ranges, these refuse NaN and say little.
CLI::Validator number(const std::string& range, bool (*accepts)(double)) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool good = !text.empty() && *end == '\0' && accepts(value);
    return good ? "" : fmt::format("it is {:?}, but must be a number {}", text, range);
  };
  return {check, ""};
}

const CLI::Validator count = number("from 1 to 10^9", [](double x) { return x >= 1 && x <= 1e9; });
const CLI::Validator positive = number("above 0", [](double x) { return x > 0 && x <= 1e9; });
const CLI::Validator not_negative = number("from 0", [](double x) { return x >= 0 && x <= 1e19; });
const CLI::Validator share = number("from 0 and below 1", [](double x) { return x >= 0 && x < 1; });

void add_data_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Data");
  verb.add_option("--length", options.length, "Tokens in a row; longer chats are cut [512]")
      ->check(count);
  CLI::Option* file =
      verb.add_option("--validation", options.validation, "A file of validation data");
  verb.add_option("--validation-split", options.validation_split,
                  "The share of the data that is held out [0.05, at most 200 examples]")
      ->check(share)
      ->excludes(file);
  verb.add_option("--chat-template", options.chat_template,
                  "A Jinja file, in place of the model's template");
  verb.add_flag("--parse-special", options.parse_special,
                "Turn the data's spellings of control tokens into those tokens");
}

void add_adapter_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Adapter");
  CLI::Option* full = verb.add_flag(
      "--full", options.full, "No adapter: train every weight of a float model, and write a model");
  for (CLI::Option* option : {
           verb.add_option("--rank", options.rank, "The adapter's width [16]")
               ->check(number("from 1 to 1024", [](double x) { return x >= 1 && x <= 1024; })),
           verb.add_option("--alpha", options.alpha, "It counts alpha / rank times [2 * rank]")
               ->check(positive),
           verb.add_option("--dropout", options.dropout, "Dropout on its input [0]")->check(share),
           verb.add_option("--targets", options.targets, "Which projections, with commas [all]")
               ->delimiter(',')
               ->check(CLI::IsMember(FinetuneOptions{}.targets)),
       }) {
    option->excludes(full);
  }
}

void add_training_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Training");
  verb.add_option("--steps", options.steps, "End after this many steps")->check(count);
  verb.add_option("--epochs", options.epochs, "End after this many epochs [3, without --steps]")
      ->check(count);
  verb.add_option("--batch", options.batch, "Rows in a step, over all processes [4]")->check(count);
  verb.add_option("--physical-batch", options.physical_batch,
                  "Rows that run at once [enough for 256 tokens]")
      ->check(count);
  verb.add_option("--rate", options.rate, "The highest learning rate [2e-4; 2e-5 with --full]")
      ->check(positive);
  verb.add_option("--weight-decay", options.weight_decay, "AdamW's weight decay [0]")
      ->check(not_negative);
  verb.add_option("--seed", options.seed, "Decides the split, the order and first values [0]")
      ->check(not_negative);
  verb.add_option("--checkpoint-every", options.checkpoint_every, "Steps between checkpoints [20]")
      ->check(count);
  verb.add_flag("--recompute", options.recompute,
                "Compute activations twice to save memory [only if it is short]");
  verb.add_option("--device", options.device, "One of `einloom devices` [cpu]");
  verb.add_option("--threads", options.threads, "Threads on the host [one for each core]")
      ->check(count);
}

}  // namespace

void add_finetune(CLI::App& app) {
  CLI::App* verb = app.add_subcommand("finetune", "Train a LoRA adapter for a GGUF language model");
  const auto options = std::make_shared<FinetuneOptions>();
  verb->add_option("-m,--model", options->model, "The base model, as GGUF")->required();
  verb->add_option("--data", options->data, "Plain text, or JSON Lines")->required();
  verb->add_option("-o,--output", options->output, "The GGUF file to write")->required();
  const CLI::Option* json = verb->add_flag("--json", "Print one JSON object");
  add_data_options(*verb, *options);
  add_adapter_options(*verb, *options);
  add_training_options(*verb, *options);
  add_epilogue(*verb,
               {.example = "-m base.gguf --data chats.jsonl -o adapter.gguf",
                .exit_status = "0 done, 2 bad usage or input, 130 interrupted, with a checkpoint",
                .page = "finetuning.md"});
  verb->callback([options, json] { run(*options, json->as<bool>()); });
}

}  // namespace einloom::tools
