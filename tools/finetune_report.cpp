#include "finetune_report.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/text.h"
#include "models/finetune/one_line.h"
#include "print_json.h"

namespace einloom::tools {
namespace {

using models::FinetuneOptions;
using models::FinetuneReport;
using models::Score;
using Outcome = FinetuneReport::Outcome;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json path_or_null(const std::string& path) { return path.empty() ? Json() : Json(path); }

Json size_as_json(const models::DataSize& size) {
  return {{"examples", size.examples},
          {"rows", size.rows},
          {"tokens", size.tokens},
          {"learned_tokens", size.learned_tokens}};
}

void add_score(Json& object, const std::string& suffix, const std::optional<Score>& score,
               bool has_preferences) {
  object["perplexity" + suffix] = score && !has_preferences ? Json(std::exp(score->loss)) : Json();
  object["validation_loss" + suffix] = score ? Json(score->loss) : Json();
  object["validation_accuracy" + suffix] = score ? Json(score->accuracy) : Json();
}

/// Prompts mostly start alike, with the template's system message.
void print_samples(const FinetuneReport& report) {
  if (report.samples.empty()) return;
  fmt::println("llama.cpp's answers to {}:",
               report.samples_are_held_out ? "held-out prompts" : "prompts that were trained on");
  const std::string& first = report.samples.front().prompt;
  std::size_t shared = report.samples.size() > 1 ? first.size() : 0;
  for (const models::Sample& sample : report.samples)
    shared = std::min<std::size_t>(shared,
                                   std::ranges::mismatch(first, sample.prompt).in1 - first.begin());

  for (const auto& [prompt, expected, before, after] : report.samples) {
    constexpr std::size_t most = 240;
    std::size_t start = first.substr(0, shared).rfind('\n') + 1;
    if (prompt.size() > start + most)
      start = std::min(prompt.find_first_of(" \n", prompt.size() - most), prompt.size() - most / 2);
    fmt::println("  prompt    {}{}", start > 0 ? "…" : "",
                 models::on_one_line(prompt.substr(start)));
    fmt::println("  data      {}", models::on_one_line(expected));
    fmt::println("  {:<10}{}", after ? "before" : "answer", models::on_one_line(before));
    if (after) fmt::println("  after     {}", models::on_one_line(*after));
    fmt::println("");
  }
}

void print_scores(const FinetuneReport& report) {
  if (!report.before || !report.after) return;
  const auto line = [&](std::string_view title, const auto& shown, std::string_view remark = "") {
    if (report.outcome == Outcome::evaluated)
      return fmt::println("{:<12}{}", title, shown(*report.before));
    fmt::println("{:<12}{} before, {} after{}", title, shown(*report.before), shown(*report.after),
                 remark);
  };
  const std::string_view remark =
      report.after->loss > report.before->loss ? ", which is worse: try a lower --rate" : "";
  if (!report.has_preferences)
    return line(
        "perplexity", [](const Score& x) { return fmt::format("{:.4g}", std::exp(x.loss)); },
        remark);
  line("DPO loss", [](const Score& x) { return fmt::format("{:.4g}", x.loss); }, remark);
  line("in order", [](const Score& x) { return fmt::format("{:.0f}%", 100 * x.accuracy); });
}

void print_next_steps(const FinetuneOptions& options, const FinetuneReport& report) {
  const std::string output = shell_word(options.output), model = shell_word(report.model);
  if (options.full) return fmt::println("run it      llama-server -m {}", output);
  if (!report.needs_merging) {
    fmt::println("run it      llama-server -m {} --lora {}{}", model, output,
                 report.chat_template.empty()
                     ? ""
                     : " --chat-template-file " + shell_word(report.chat_template));
  }
  const std::string merged =
      std::filesystem::path(options.output).replace_extension().string() + "-merged.gguf";
  std::string data = " --data";
  for (const std::string& path : options.data) data += " " + shell_word(path);
  for (const std::string& column : options.columns) data += " --columns " + shell_word(column);
  fmt::println("ship it     einloom merge -m {} --adapter {} -o {}{}{}", model, output,
               shell_word(merged), data, options.raw ? " --raw" : "");
}

}  // namespace

void print_finetune_json(const FinetuneOptions& options, const FinetuneReport& report) {
  const bool is_trained = report.outcome == Outcome::trained;
  Json object = {
      {"output", is_trained ? Json(options.output) : Json()},
      {"checkpoint", report.outcome == Outcome::stopped ? Json(report.checkpoint) : Json()},
      {"stopped_adapter", path_or_null(report.stopped_adapter)},
      {"log", path_or_null(report.log)},
      {"curve", path_or_null(report.curve)},
      {"steps", report.steps},
      {"planned_steps", report.planned_steps},
      {"ended_early", report.ended_early},
      {"best_step", is_trained ? Json(report.best_step) : Json()},
      {"resumed_at", report.resumed_at},
      {"length", report.length},
      {"rate", report.rate},
      {"expected_seconds", or_null(report.expected_seconds)},
      {"loss", or_null(report.training_loss)},
      {"tokens_per_second", or_null(report.tokens_per_second)},
      {"memory", report.memory},
      {"recompute", report.recomputed},
      {"precision", report.precision},
      {"packed", report.packs},
      {"logit_error", report.logit_error},
      {"preferences", report.has_preferences},
      {"needs_merging", report.needs_merging},
      {"training", size_as_json(report.training)},
      {"validation", size_as_json(report.validation)},
      {"truncated_lines", report.truncated_lines},
      {"dropped_lines", report.dropped_lines},
      {"skipped_lines", report.skipped_lines},
      {"unused_keys", report.unused_keys},
      {"samples", Json::array()},
  };
  add_score(object, "_before", report.before, report.has_preferences);
  add_score(object, "", report.after, report.has_preferences);
  for (const auto& [prompt, expected, before, after] : report.samples) {
    object["samples"].push_back({{"prompt", prompt},
                                 {"expected", expected},
                                 {"before", before},
                                 {"after", or_null(after)}});
  }
  print_json(object);
}

void print_finetune_report(const FinetuneOptions& options, const FinetuneReport& report) {
  if (report.outcome == Outcome::planned)
    return fmt::println("a dry run: nothing was trained or written");
  if (report.outcome == Outcome::stopped) {
    fmt::println("stopped after step {} of {}. The same command resumes from {}", report.steps,
                 report.planned_steps, report.checkpoint);
    if (!report.stopped_adapter.empty())
      fmt::println("the adapter so far is {}", report.stopped_adapter);
    return;
  }
  print_samples(report);
  if (report.outcome == Outcome::evaluated) return print_scores(report);

  fmt::println("steps       {}{}{}", report.steps,
               report.tokens_per_second
                   ? fmt::format(", at {:.0f} tokens/s", *report.tokens_per_second)
                   : "",
               report.ended_early ? ". It stopped early, with every validation answer right" : "");
  if (report.best_step != report.steps)
    fmt::println("kept        step {}, which had the lowest validation loss", report.best_step);
  print_scores(report);
  fmt::println("loss curve  {}", report.curve);
  fmt::println("{:<12}{}", options.full ? "model" : "adapter", options.output);
  print_next_steps(options, report);
}

}  // namespace einloom::tools
