#include "models/finetune/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "base/shape.h"

namespace einloom::models {
namespace {

/// A small data set needs its updates, and a large one the efficiency of a batch.
std::int64_t usual_batch(std::int64_t examples) {
  constexpr std::int64_t largest = 32;
  return std::clamp<std::int64_t>(std::llround(std::sqrt(examples) / 5), 1, largest);
}

std::int64_t usual_epochs(std::span<const Example> examples) {
  constexpr std::int64_t some = 1000, many = 10'000;
  const std::int64_t count = std::ssize(examples);
  if (count > some) return count > many ? 1 : 2;
  // A few examples are repeated until there were enough updates, unless each has much to learn.
  constexpr std::int64_t enough_examples = 240, enough_tokens = 20'000, fewest = 3, most = 20;
  return std::clamp(std::min(divide_up(enough_examples, count),
                             enough_tokens / total(examples, &Example::learned)),
                    fewest, most);
}

std::vector<Selection> rows_of_examples(std::span<const Example> examples, std::int64_t length) {
  std::vector<std::int64_t> lengths;
  for (const Example& example : examples)
    lengths.push_back(example.rejected.empty() ? example.length() : length);
  std::vector<Selection> rows;
  for (const std::vector<std::size_t>& bin : fill_bins(lengths, length)) {
    Selection& row = rows.emplace_back();
    for (const std::size_t index : bin) row.push_back(&examples[index]);
  }
  return rows;
}

}  // namespace

Plan::Plan(std::span<const Example> examples, std::int64_t length, const FinetuneOptions& options)
    : counts_rows_(options.batch.has_value()),
      may_end_early_(!options.steps && !options.epochs),
      batch_(options.batch.value_or(usual_batch(std::ssize(examples)))),
      seed_(options.seed) {
  if (counts_rows_) {
    units_ = rows_of_examples(examples, length);
  } else {
    for (const Example& example : examples) units_.push_back({&example});
  }
  steps_ = options.steps.value_or(INT64_MAX);
  if (options.epochs || !options.steps)
    steps_ = std::min(steps_, options.epochs.value_or(usual_epochs(examples)) * steps_per_epoch());
}

std::int64_t Plan::steps_per_epoch() const { return divide_up(std::ssize(units_), batch_); }

std::string Plan::batch_text() const { return counted(batch_, counts_rows_ ? "row" : "example"); }

std::optional<std::int64_t> Plan::rows() const {
  return counts_rows_ ? std::optional(std::ssize(units_)) : std::nullopt;
}

std::int64_t Plan::most_tokens() const {
  std::vector<std::int64_t> lengths;
  for (const Selection& unit : units_) {
    std::int64_t& length = lengths.emplace_back();
    for (const Example* example : unit) length += example->length();
  }
  std::ranges::sort(lengths, std::greater());
  return std::reduce(lengths.begin(), lengths.begin() + std::min(batch_, std::ssize(lengths)));
}

Selection Plan::examples_of(std::int64_t step) {
  const std::int64_t epoch = step / steps_per_epoch();
  if (epoch != ordered_epoch_) {
    const std::uint64_t key = random_bits(named_key(seed_, "order"), epoch);
    order_.resize(units_.size());
    for (std::size_t i = 0; i < order_.size(); ++i) {
      order_[i] = i;
      std::swap(order_[i], order_[random_bits(key, i) % (i + 1)]);
    }
    ordered_epoch_ = epoch;
  }
  const std::int64_t start = step % steps_per_epoch() * batch_;
  Selection examples;
  for (std::int64_t i = start; i < std::min(start + batch_, std::ssize(order_)); ++i)
    examples.insert(examples.end(), units_[order_[i]].begin(), units_[order_[i]].end());
  return examples;
}

double usual_rate(const FinetuneOptions& options, std::int64_t width, bool has_preferences) {
  if (options.full) return 2e-5;
  // A step moves a layer's result by more, the more inputs it sums.
  const auto inputs = static_cast<double>(width);
  const double for_width =
      std::max(0.305 / inputs, 2e-4 * std::sqrt(4096 / std::max(inputs, 4096.0)));
  const double rate = std::clamp(for_width, 1e-4, 1e-3) / (has_preferences ? 10 : 1);
  constexpr double digits = 1e5;
  return std::round(rate * digits) / digits;
}

}  // namespace einloom::models
