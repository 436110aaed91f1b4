// einloom merge
#include "models/merge/merge.h"

#include "base/error.h"
#include "models/drivers.h"
#include "print_json.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using models::MergeOptions;
using models::MergeReport;

constexpr int effect_lost = 1;

void print_merge_as_json(const MergeOptions& options, const MergeReport& report) {
  Json raised = Json::array(), divergence;
  for (const auto& [types, names] : report.raised)
    raised.push_back({{"from", types.first}, {"to", types.second}, {"tensors", names}});
  if (const auto& measured = report.divergences) {
    divergence = {{"tokens", measured->tokens},
                  {"base", measured->base},
                  {"merged", measured->merged},
                  {"noise", measured->noise}};
  }
  print_json({
      {"output", report.written ? Json(options.output) : Json()},
      {"modelfile", report.modelfile.empty() ? Json() : Json(report.modelfile)},
      {"tensors", report.tensors},
      {"raised", raised},
      {"kept", report.kept()},
      {"kept_in_weights", report.kept_in_weights},
      {"kept_in_outputs", report.kept_in_outputs ? Json(*report.kept_in_outputs) : Json()},
      {"divergence", divergence},
      {"notes", report.notes},
  });
}

void print_merge(const MergeOptions& options, const MergeReport& report) {
  fmt::println("tensors     {} merged{}", report.tensors,
               report.raised.empty() ? ", each in its own type" : "");
  for (const auto& [types, names] : report.raised)
    fmt::println("raised      {} from {} to {}", names.size(), types.first, types.second);
  fmt::println("weights     {:.0f}% of the update kept", 100 * report.kept_in_weights);
  if (const auto& measured = report.divergences) {
    const char* text = options.data.empty() ? "everyday chats" : "the data";
    if (report.kept_in_outputs) {
      fmt::println("outputs     {:.1f}% of the effect kept, on {}", 100 * *report.kept_in_outputs,
                   text);
    } else {
      fmt::println("outputs     the adapter has too little effect on {} to tell{}", text,
                   options.data.empty() ? ". Give --data" : "");
    }
    fmt::println("divergence  {:.3g} for the base and {:.3g} merged, over {} tokens",
                 measured->base, measured->merged, measured->tokens);
  }
  for (const std::string& note : report.notes) fmt::println("note        {}", note);
  if (report.written) fmt::println("model       {}", options.output);
  if (!report.modelfile.empty()) fmt::println("Modelfile   {}", report.modelfile);
}

MergeReport merge_if_built([[maybe_unused]] const MergeOptions& options) {
#ifdef EINLOOM_HAS_FINETUNE
  models::skip_unused_drivers("cpu");
  return models::merge(options);
#else
  fail("merge needs llama.cpp's library, and this build found none");
#endif
}

void run_merge(const MergeOptions& options, bool as_json) {
  if (options.tokens == 0 && !options.data.empty())
    fail("--tokens 0 skips calibration, so --data would be ignored");
  const MergeReport report = merge_if_built(options);
  (as_json ? print_merge_as_json : print_merge)(options, report);
  if (report.written) return;
  std::fflush(stdout);
  fmt::println(
      stderr,
      "einloom: {}: not written, since it would lose most of the adapter's effect. {}Merge "
      "into a more precise type, as with --type q8_0 or --type f32",
      options.output, options.data.empty() ? "Give the training data with --data. " : "");
  throw CLI::RuntimeError(effect_lost);
}

}  // namespace

void add_merge(CLI::App& app) {
  CLI::App* verb = app.add_subcommand(
      "merge", "Merge a LoRA adapter into a GGUF model, keeping its quantization");
  const auto options = std::make_shared<MergeOptions>();
  verb->add_option("-m,--model", options->model, "The base model: a GGUF, or hf:OWNER/REPO")
      ->required();
  verb->add_option("--adapter", options->adapter, "A GGUF adapter, or PEFT's folder")->required();
  verb->add_option("-o,--output", options->output, "The GGUF file to write")->required();
  verb->add_option("--data", options->data,
                   "Calibration data, ideally the training data [generic chats]");
  verb->add_option("--columns", options->columns, "Your column names, such as prompt=question")
      ->delimiter(',');
  verb->add_flag("--raw", options->raw,
                 "Do not apply the chat template to prompts and completions");
  verb->add_option("--tokens", options->tokens,
                   "How many tokens to calibrate on; 0 skips calibration [1536]")
      ->check(CLI::Range(std::int64_t{0}, std::int64_t{1} << 30).description(""));
  verb->add_option("--type", options->type,
                   "Raise the adapted tensors to at least q5_K, q6_K, q8_0, f16, bf16 or f32")
      ->transform(CLI::IsMember({"q5_K", "q6_K", "q8_0", "f16", "bf16", "f32"}, CLI::ignore_case)
                      .description(""));
  verb->add_option("--seed", options->seed,
                   "The random seed for rounding and sampling the data [0]");
  const CLI::Option* json = verb->add_flag("--json", "Print one JSON object");
  add_epilogue(*verb,
               {.example = "-m base.gguf --adapter adapter.gguf -o tuned.gguf",
                .exit_status = "0 done, 1 most of the effect would be lost, 2 bad usage or input",
                .page = "merging.md"});
  verb->callback([options, json] { run_merge(*options, json->as<bool>()); });
}

}  // namespace einloom::tools
