#include "models/finetune/run_data.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "models/finetune/data/split.h"

namespace einloom::models {
namespace {

bool is_preference(const Example& example) { return !example.rejected.empty(); }

void require_one_objective(const ReadData& data) {
  const Example& first = data.training.empty() ? data.validation.front() : data.training.front();
  for (const ExampleList* examples : {&data.training, &data.validation}) {
    for (const Example& example : *examples) {
      if (is_preference(example) == is_preference(first)) continue;
      const auto [pair, plain] =
          is_preference(first) ? std::pair(&first, &example) : std::pair(&example, &first);
      fail(
          "{} has \"chosen\" and \"rejected\", but {} has not. Train on the other rows first, and "
          "then on the preferences with --adapter",
          describe({&pair->place, 1}), describe({&plain->place, 1}));
    }
  }
}

std::string passed_over(std::span<const std::string> paths) {
  constexpr std::size_t most = 5;
  if (paths.empty()) return "";
  return fmt::format("{:<12}{}{}\n", "not read",
                     fmt::join(paths.first(std::min(most, paths.size())), ", "),
                     paths.size() > most ? fmt::format(" and {} more", paths.size() - most) : "");
}

std::string losses_of(const Fitted& fitted, const LengthLimit& limit) {
  std::string text;
  for (const auto& [title, places] :
       {std::pair("cut", &fitted.cut), {"skipped", &fitted.dropped}}) {
    if (places->empty()) continue;
    text += fmt::format("{:<12}{}: longer than {} tokens. The longest has {}\n", title,
                        describe(*places), limit.tokens, fitted.needed);
  }
  return text;
}

}  // namespace

LengthLimit length_limit(const FinetuneOptions& options, const ModelFacts& model) {
  LengthLimit limit{model.length, fmt::format("the model's {}", model.length_owner)};
  if (options.too_long == "cut") limit.too_long = TooLong::cut;
  if (options.too_long == "skip") limit.too_long = TooLong::skip;
  if (!options.length) return limit;
  if (*options.length > limit.tokens) {
    fail("--length is {}, but {} has a {} of {} tokens", *options.length, options.model,
         model.length_owner, limit.tokens);
  }
  return {*options.length, "--length", limit.too_long, /*is_chosen=*/true};
}

ReadData read_data(const FinetuneOptions& options, const DataFiles& files,
                   const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                   const LengthLimit& limit) {
  Encoder encoder(tokenizer, chat_template, {limit.tokens, options.parse_special, options.raw});
  const ReadingOptions reading{parse_columns(options.columns), options.skip_bad_lines};
  // A split that the user asks for comes before the one that a folder has.
  const bool splits = files.validation.empty() || options.validation_split;
  Corpus training = read_corpus(files.training, encoder, reading);
  Corpus validation = splits ? Corpus{} : read_corpus(files.validation, encoder, reading);

  ReadData data{.training = std::move(training.examples),
                .validation = std::move(validation.examples),
                .used_template = encoder.used_template(),
                .skipped = std::move(training.skipped),
                .unused_keys = std::move(training.unused_keys),
                .account = training.account + validation.account + passed_over(files.passed_over)};
  data.unused_keys.merge(validation.unused_keys);
  require_one_objective(data);
  data.has_preferences = is_preference((splits ? data.training : data.validation).front());

  if (splits) {
    data.account += passed_over(files.validation);
    data.validation = hold_out(data.training, options.validation_split, options.seed);
    if (options.only_evaluates() && data.validation.empty()) data.validation.swap(data.training);
  } else if (const std::int64_t copies = count_copies(data.validation, data.training)) {
    data.account += fmt::format("{:<12}{} of the {} for validation are also trained on\n", "copies",
                                copies, counted(std::ssize(data.validation), "example"));
  }
  return data;
}

RunData fit_data(const ReadData& read, const LengthLimit& limit, const Tokenizer& tokenizer) {
  const std::optional<Token> bos = tokenizer.adds_bos() ? tokenizer.bos() : std::nullopt;
  RunData data{fit_to_length(read.training, limit, bos),
               fit_to_length(read.validation, limit, bos)};
  std::vector<Place> dropped = data.training.dropped;
  dropped.insert(dropped.end(), data.validation.dropped.begin(), data.validation.dropped.end());
  const bool is_refused = limit.too_long == TooLong::refuse;
  const bool nothing_left =
      (read.training.empty() ? data.validation : data.training).examples.empty();
  if (!dropped.empty() && (is_refused || nothing_left)) {
    fail("{}: too long, with up to {} tokens, where {} allows {}. {}", describe(dropped),
         std::max(data.training.needed, data.validation.needed), limit.owner, limit.tokens,
         is_refused ? "`--too-long cut` cuts off their ends, and `--too-long skip` leaves them out"
                    : "That leaves nothing to learn");
  }
  data.account = losses_of(data.training, limit) + losses_of(data.validation, limit);
  data.length = limit.is_chosen ? limit.tokens : 0;
  for (const Fitted* fitted : {&data.training, &data.validation}) {
    for (const Example& example : fitted->examples)
      data.length = std::max(data.length, example.longest());
  }
  return data;
}

}  // namespace einloom::models
