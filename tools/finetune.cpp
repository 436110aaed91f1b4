// einloom finetune
#include "models/finetune/finetune.h"

#include <einloom/cluster.h>

#include <csignal>

#include "base/error.h"
#include "finetune_report.h"
#include "models/drivers.h"
#include "models/finetune/precision.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using models::FinetuneOptions;
using models::FinetuneReport;

/// The status that a shell gives a program that Ctrl-C has ended.
constexpr int interrupted = 128 + SIGINT;

FinetuneReport train([[maybe_unused]] const FinetuneOptions& options) {
#ifdef EINLOOM_HAS_FINETUNE
  models::skip_unused_drivers(options.device);
  return models::finetune(options);
#else
  fail("finetune needs llama.cpp's library, and this build found none");
#endif
}

void run(const FinetuneOptions& options, bool as_json) {
  if (options.data.empty() && !(options.only_evaluates() && !options.validation.empty()))
    throw CLI::RequiredError("--data");
  if (options.output.empty() && !options.dry_run && !options.only_evaluates())
    throw CLI::RequiredError("--output");
  FinetuneReport report;
  try {
    report = train(options);
  } catch (const Error&) {
    if (process_rank() == 0) throw;
    throw CLI::RuntimeError(bad_input);  // the first process has the same error, and prints it
  }
  if (process_rank() == 0) (as_json ? print_finetune_json : print_finetune_report)(options, report);
  if (report.outcome == FinetuneReport::Outcome::stopped) throw CLI::RuntimeError(interrupted);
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
const CLI::Validator count_or_none =
    number("from 0 to 10^9", [](double x) { return x >= 0 && x <= 1e9; });
const CLI::Validator positive = number("above 0", [](double x) { return x > 0 && x <= 1e9; });
const CLI::Validator not_negative = number("from 0", [](double x) { return x >= 0 && x <= 1e19; });
const CLI::Validator share = number("from 0 and below 1", [](double x) { return x >= 0 && x < 1; });

void add_data_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Data");
  verb.add_option("--columns", options.columns,
                  "Your own columns, as prompt=question,completion=reply")
      ->delimiter(',');
  verb.add_flag("--skip-bad-lines", options.skip_bad_lines, "Train on the rest, and name them");
  verb.add_option("--length,--max-length,--max-seq-length", options.length,
                  "The most tokens of an example, and of a sequence in --batch [its own]")
      ->check(count);
  verb.add_option("--too-long", options.too_long,
                  "For examples past the length, the context or the memory [refuse]")
      ->check(CLI::IsMember({"refuse", "cut", "skip"}));
  CLI::Option* file =
      verb.add_option("--validation", options.validation, "Files of validation data");
  verb.add_option("--validation-split", options.validation_split,
                  "The share of the data that is held out [about 0.05, at most 200 examples]")
      ->check(share)
      ->excludes(file);
  verb.add_option("--chat-template,--chat-template-file", options.chat_template,
                  "A Jinja file, in place of the model's template");
  verb.add_flag("--raw", options.raw, "No template for prompts and completions");
  verb.add_flag("--parse-special", options.parse_special,
                "Read special tokens in the data, as <|im_end|>, as tokens and not as text");
}

void add_adapter_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Adapter");
  CLI::Option* full = verb.add_flag(
      "--full", options.full, "No adapter: train every weight of a float model, and write a model");
  CLI::Option* start =
      verb.add_option("--adapter", options.adapter, "An adapter to continue from")->excludes(full);
  for (CLI::Option* option : {
           verb.add_option("--rank,--lora-rank", options.rank, "LoRA rank [16]")
               ->check(number("from 1 to 1024", [](double x) { return x >= 1 && x <= 1024; })),
           verb.add_option("--alpha,--lora-alpha", options.alpha,
                           "LoRA alpha: the update is scaled by alpha / rank [2 * rank]")
               ->check(positive),
           verb.add_option("--targets,--target-modules", options.targets,
                           "Which matrices, as attn_q,v_proj,output [all those of the blocks]")
               ->delimiter(','),
       }) {
    option->excludes(full)->excludes(start);
  }
  verb.add_option("--dropout,--lora-dropout", options.dropout, "Dropout on its input [0]")
      ->check(share)
      ->excludes(full);
}

void add_training_options(CLI::App& verb, FinetuneOptions& options) {
  verb.option_defaults()->group("Training");
  verb.add_option("--steps,--max-steps", options.steps,
                  "End after this many steps; 0 only evaluates")
      ->check(count_or_none);
  verb.add_option("--epochs", options.epochs, "End after this many epochs [from the data]")
      ->check(count);
  verb.add_option("--batch,--batch-size", options.batch,
                  "Sequences of --length tokens in a step, over all processes [from the data]")
      ->check(count);
  verb.add_option("--physical-batch", options.physical_batch,
                  "Micro-batch size, in sequences [enough for 256 tokens; on cuda, what fits]")
      ->check(count);
  verb.add_option("--rate,--lr,--learning-rate", options.rate,
                  "The highest learning rate [from the model]")
      ->check(positive);
  verb.add_option("--weight-decay", options.weight_decay, "AdamW's weight decay [0]")
      ->check(not_negative);
  verb.add_option("--beta", options.beta, "For preferences: how close DPO stays to the base [0.1]")
      ->check(positive);
  verb.add_option("--seed", options.seed, "Decides the split, the order and first values [0]")
      ->check(not_negative);
  verb.add_option("--checkpoint-every", options.checkpoint_every,
                  "Steps between checkpoints [20, but at least 30 s]")
      ->check(count);
  verb.add_flag("--recompute", options.recompute, "Gradient checkpointing [on if memory is short]");
  verb.add_option("--device", options.device, "One of `einloom devices` [cpu]");
  verb.add_option("--precision", options.precision,
                  "Of matmuls; f32 rounds nothing [native on cpu if quantized, bf16 on cuda]")
      ->check(CLI::IsMember(models::precisions_by_name));
  verb.add_option("--threads", options.threads, "Threads on the host [one for each core]")
      ->check(count);
}

}  // namespace

void add_finetune(CLI::App& app) {
  CLI::App* verb = app.add_subcommand("finetune", "Train a LoRA adapter for a GGUF language model");
  const auto options = std::make_shared<FinetuneOptions>();
  verb->add_option("-m,--model", options->model, "The base model: a GGUF file, or hf:OWNER/REPO")
      ->required();
  verb->add_option("--data", options->data,
                   "Files or folders of JSON Lines, JSON, CSV, Parquet or text");
  verb->add_option("-o,--output", options->output, "The GGUF file to write");
  verb->add_flag("--dry-run", options->dry_run, "Show an example, the plan and the time, and stop");
  verb->add_option("--samples", options->samples, "Prompts to answer before and after [3]")
      ->check(count_or_none);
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
