#include "train/run/run_record.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/store_file.h"
#include "train/run/checkpoint.h"

namespace einloom {
namespace {

namespace run_key {
constexpr const char* steps = "einloom.run.steps";
constexpr const char* results = "einloom.run.results";
constexpr const char* plan_prefix = "einloom.run.plan.";
constexpr const char* model = "einloom.run.model";
constexpr const char* weight_names = "einloom.run.first_weights.names";
constexpr const char* weights = "einloom.run.first_weights.fingerprints";
constexpr const char* sampled_steps = "einloom.run.hyper_parameters.steps";
constexpr const char* hyper_names = "einloom.run.hyper_parameters.names";
constexpr const char* hyper_values = "einloom.run.hyper_parameters.values";
}  // namespace run_key

// In place of a weight's fingerprint. The last bits of such values depend on the machine.
constexpr const char* initialized = "initialized";
constexpr const char* trained_before = "trained";

constexpr std::size_t numbers_per_results = 8;

void append_numbers(std::vector<double>& numbers, const Results& results) {
  const detail::Tally& t = Access::tally(results);
  numbers.insert(numbers.end(), {t.is_sum ? 1.0 : 0.0, static_cast<double>(t.examples),
                                 static_cast<double>(t.batches), t.weight, t.total, t.spread,
                                 t.judged, t.correct});
}

Results results_from(const TensorFile& file, std::span<const double> n) {
  for (const double count : {n[1], n[2]}) {
    if (!(count >= 0 && count <= largest_count)) file.fail_at(run_key::results);
  }
  return Access::results({n[0] != 0, static_cast<std::int64_t>(n[1]),
                          static_cast<std::int64_t>(n[2]), n[3], n[4], n[5], n[6], n[7]});
}

RunPosition read_position(const TensorFile& file) {
  std::span<const double> numbers = file.get<std::vector<double>>(run_key::results);
  if (numbers.empty() || numbers.size() % (2 * numbers_per_results) != 0)
    file.fail_at(run_key::results);
  RunPosition position{.steps = read_count(file, run_key::steps)};
  for (; !numbers.empty(); numbers = numbers.subspan(2 * numbers_per_results)) {
    position.finished.push_back({std::ssize(position.finished) + 1, results_from(file, numbers),
                                 results_from(file, numbers.subspan(numbers_per_results))});
  }
  position.current = position.finished.back();
  position.finished.pop_back();
  return position;
}

template <class Value>
void write_table(Metadata& metadata, const char* names_key, const char* values_key,
                 const std::map<std::string, Value>& table) {
  if (table.empty()) return;
  std::vector<std::string> names;
  std::vector<Value> values;
  for (const auto& [name, value] : table) {
    names.push_back(name);
    values.push_back(value);
  }
  metadata[names_key] = names;
  metadata[values_key] = values;
}

template <class Value>
std::map<std::string, Value> read_table(const TensorFile& file, const char* names_key,
                                        const char* values_key) {
  if (!file.has(names_key)) return {};
  const auto& names = file.get<std::vector<std::string>>(names_key);
  const auto& values = file.get<std::vector<Value>>(values_key);
  if (values.size() != names.size()) file.fail_at(values_key);
  std::map<std::string, Value> table;
  for (std::size_t i = 0; i < names.size(); ++i) table[names[i]] = values[i];
  return table;
}

RunIdentity read_identity(const TensorFile& file) {
  if (!file.has(run_key::model)) return {};
  RunIdentity identity{file.get<std::string>(run_key::model),
                       read_table<std::string>(file, run_key::weight_names, run_key::weights),
                       file.get<std::vector<std::int64_t>>(run_key::sampled_steps),
                       read_table<double>(file, run_key::hyper_names, run_key::hyper_values)};
  if (std::ranges::any_of(identity.sampled_steps,
                          [](auto s) { return s < 0 || s > largest_count; }))
    file.fail_at(run_key::sampled_steps);
  return identity;
}

}  // namespace

std::map<std::string, std::string> describe_first_weights(const Stepper& stepper) {
  std::map<std::string, std::string> weights;
  for (const std::string& name : stepper.model()->tensors) {
    const Store::Entry& entry = *stepper.weights().find(name);
    if (entry.used_as_state || is_left_out(stepper, name, entry)) continue;
    weights[name] = entry.source == Store::Source::init       ? initialized
                    : entry.source == Store::Source::training ? trained_before
                                                              : fingerprint_of(entry);
  }
  return weights;
}

std::map<std::string, double> hyper_parameters_of(const Stepper& stepper,
                                                  std::span<const std::int64_t> steps) {
  const Recipe& recipe = stepper.recipe();
  std::map<std::string, double> values;
  for (const auto& [name, schedule] : recipe.rule->schedules()) {
    for (std::int64_t step : steps)
      values[fmt::format("{} in step {}", name, step + 1)] = (*schedule)(step);
  }
  if (recipe.clip_norm) values["clip_norm"] = *recipe.clip_norm;
  if (recipe.lora) values["LoRA's dropout"] = recipe.lora->dropout;
  for (const auto& [name, type, tuning] : stepper.trained()) {
    if (tuning.rate_factor != 1)
      values[fmt::format("rate_factor for {:?}", name)] = tuning.rate_factor;
    if (tuning.weight_decay)
      values[fmt::format("weight_decay for {:?}", name)] = *tuning.weight_decay;
  }
  return values;
}

Metadata describe_run(const RunRecord& run) {
  std::vector<double> numbers;
  const auto append = [&](const EpochReport& report) {
    append_numbers(numbers, report.training);
    append_numbers(numbers, report.validation);
  };
  std::ranges::for_each(run.position.finished, append);
  append(run.position.current);
  Metadata metadata = {{run_key::steps, run.position.steps},
                       {run_key::results, numbers},
                       {run_key::model, run.identity.model},
                       {run_key::sampled_steps, run.identity.sampled_steps}};
  for (const auto& [name, text] : run.plan) metadata[run_key::plan_prefix + name] = text;
  write_table(metadata, run_key::weight_names, run_key::weights, run.identity.weights);
  write_table(metadata, run_key::hyper_names, run_key::hyper_values, run.identity.hyper_parameters);
  return metadata;
}

RunRecord read_run(const TensorFile& file, const RunPlan& plan) {
  if (!file.has(run_key::steps)) {
    fail(
        "{}: Trainer::save wrote it, so it has no position in the data to resume from. Read it "
        "with Trainer::load, and give fit another file",
        file.path());
  }
  for (const auto& [name, ours] : plan) {
    const auto& theirs = file.get<std::string>(run_key::plan_prefix + name);
    if (theirs != ours) fail_other_run(file, name, theirs, ours);
  }
  return {plan, read_position(file), read_identity(file)};
}

void check_same_model(const TensorFile& file, const RunIdentity& stored, const RunIdentity& ours) {
  constexpr std::string_view remedy =
      "To start a new run, remove the file or name another. To continue from it all the same, set "
      "FitOptions::allow_edited_model";
  if (!stored.model.empty() && stored.model != ours.model) {
    fail(
        "{}: it is a checkpoint of another model: the loss or a custom optimizer now makes other "
        "calls, or has other "
        "constants. {}",
        file.path(), remedy);
  }
  // A program may also skip its loading when it resumes, or start from where this run has come.
  for (const FileTensor& tensor : file.weights()) {
    const auto then = stored.weights.find(tensor.info.name);
    const auto now = ours.weights.find(tensor.info.name);
    if (then == stored.weights.end() || now == ours.weights.end() || then->second == now->second ||
        then->second == trained_before || now->second == trained_before ||
        now->second == initialized || now->second == fingerprint_of(tensor))
      continue;
    fail("{}: its run started from other weights: {:?} was {}, but is now {}. {}", file.path(),
         tensor.info.name, then->second, now->second, remedy);
  }
}

void check_same_hyper_parameters(const TensorFile& file, const RunIdentity& stored,
                                 const Stepper& stepper) {
  if (stored.hyper_parameters.empty()) return;
  using Table = std::map<std::string, double>;
  const Table& theirs = stored.hyper_parameters;
  const Table ours = hyper_parameters_of(stepper, stored.sampled_steps);
  // Six digits, since the last ones of a cosine depend on the C library.
  constexpr double tolerance = 1e-6;
  const auto text = [](const Table& table, const std::string& name) {
    return table.contains(name) ? fmt::format("{:.7g}", table.at(name)) : "not set";
  };
  for (const auto& [one, other] : {std::tie(theirs, ours), std::tie(ours, theirs)}) {
    for (const auto& [name, value] : one) {
      const auto found = other.find(name);
      if (found != other.end() && !(std::abs(found->second - value) > tolerance * std::abs(value)))
        continue;
      fail(
          "{}: its run has ended, so no step would use the new hyper-parameters: {} was {}, but is "
          "now {}. Raise the epochs or the steps to go on, or remove the file to start a new run",
          file.path(), name, text(theirs, name), text(ours, name));
    }
  }
}

void fail_other_run(const TensorFile& file, std::string_view name, std::string_view theirs,
                    std::string_view ours) {
  fail(
      "{}: it is a checkpoint of another run: its {} is {}, but this run's is {}. To start a new "
      "run, remove the file or name another",
      file.path(), name, theirs, ours);
}

}  // namespace einloom
