#include "train/checkpoint.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/store_file.h"

namespace einloom {
namespace {

namespace key {
constexpr const char* optimizer = "einloom.trainer.optimizer";
constexpr const char* seed = "einloom.trainer.seed";
constexpr const char* steps = "einloom.trainer.steps";
constexpr const char* batches = "einloom.trainer.batches";
constexpr const char* epochs = "einloom.trainer.epochs";
constexpr const char* tensors = "einloom.trainer.tensors";
constexpr const char* trained = "einloom.trainer.trained";
constexpr const char* lora_alpha = "einloom.lora.alpha";
constexpr const char* base_names = "einloom.base.names";
constexpr const char* base_fingerprints = "einloom.base.fingerprints";
constexpr const char* logical_batch = "einloom.accumulated.logical_batch";
constexpr const char* examples = "einloom.accumulated.examples";
constexpr const char* terms = "einloom.accumulated.terms";
constexpr const char* is_sum = "einloom.accumulated.is_sum";
constexpr const char* run_steps = "einloom.run.steps";
constexpr const char* run_results = "einloom.run.results";
constexpr const char* plan_prefix = "einloom.run.plan.";
}  // namespace key

constexpr std::size_t numbers_per_results = 8;
constexpr std::int64_t largest_count = std::int64_t{1} << 53;

void append_numbers(std::vector<double>& numbers, const Results& results) {
  const detail::Tally& t = Access::tally(results);
  numbers.insert(numbers.end(), {t.is_sum ? 1.0 : 0.0, static_cast<double>(t.examples),
                                 static_cast<double>(t.batches), t.weight, t.total, t.spread,
                                 t.judged, t.correct});
}

Results results_from(const TensorFile& file, std::span<const double> n) {
  for (const double count : {n[1], n[2]}) {
    if (!(count >= 0 && count <= largest_count)) file.fail_at(key::run_results);
  }
  return Access::results({n[0] != 0, static_cast<std::int64_t>(n[1]),
                          static_cast<std::int64_t>(n[2]), n[3], n[4], n[5], n[6], n[7]});
}

Metadata describe(const Stepper& stepper) {
  const Counters& counters = stepper.counters();
  Metadata metadata = {
      {key::optimizer, std::string(stepper.recipe().rule->name())},
      {key::seed, std::bit_cast<std::int64_t>(counters.seed)},
      {key::steps, counters.steps},
      {key::batches, counters.batches},
      {key::epochs, counters.epochs},
      {key::logical_batch, counters.accumulated.logical_batch},
      {key::examples, counters.accumulated.examples},
      {key::terms, counters.accumulated.terms},
      {key::is_sum, std::int64_t{counters.accumulated.is_sum}},
  };
  if (stepper.model()) {
    metadata[key::tensors] = stepper.model()->tensors;
    metadata[key::trained] = stepper.model()->trained;
  }
  return metadata;
}

void describe_run(Metadata& metadata, const RunRecord& run) {
  for (const auto& [name, text] : run.plan) metadata[key::plan_prefix + name] = text;
  std::vector<double> numbers;
  const auto append = [&](const EpochReport& report) {
    append_numbers(numbers, report.training);
    append_numbers(numbers, report.validation);
  };
  std::ranges::for_each(run.position.finished, append);
  append(run.position.current);
  metadata[key::run_steps] = run.position.steps;
  metadata[key::run_results] = numbers;
}

/// Whether a checkpoint leaves this tensor out.
bool is_base(const Stepper& stepper, const std::string& name, const Store::Entry& entry) {
  return stepper.recipe().lora && !is_adapter_name(name) && !entry.used_as_state;
}

void describe_base(Metadata& metadata, const Stepper& stepper) {
  std::vector<std::string> names, fingerprints;
  for (const auto& [name, entry] : stepper.weights().entries()) {
    const bool unused =
        stepper.model() && !std::ranges::binary_search(stepper.model()->tensors, name);
    if (unused || !is_base(stepper, name, entry)) continue;
    names.push_back(name);
    fingerprints.push_back(fingerprint_of(entry));
  }
  metadata[file_format::version_key] = std::int64_t{2};  // version 1 would not check the base
  metadata[key::lora_alpha] = stepper.recipe().lora->alpha;
  metadata[key::base_names] = names;
  metadata[key::base_fingerprints] = fingerprints;
}

bool all_finite(std::span<const std::byte> bytes, DType dtype) {
  const auto count = static_cast<std::int64_t>(bytes.size() / size_of(dtype));
  if (dtype == DType::f32) {
    const std::span values(reinterpret_cast<const float*>(bytes.data()), count);
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  }
  for (std::int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(load_element(bytes.data(), i, dtype))) return false;
  }
  return true;
}

TensorSource refusing_non_finite(const TensorSource& source, const std::string& path) {
  return {source.info, [source, path](std::span<std::byte> bytes) {
            source.read(bytes);
            if (all_finite(bytes, source.info.type.dtype)) return;
            fail(
                "{}: not written, since {:?} holds NaN or infinity; an earlier checkpoint there "
                "stays. Lower the rate, or set clip_norm, which also checks the gradients",
                path, source.info.name);
          }};
}

std::int64_t read_count(const TensorFile& file, const char* name) {
  const std::int64_t count = file.get<std::int64_t>(name);
  if (count < 0 || count > largest_count) file.fail_at(name);
  return count;
}

Counters read_counters(const TensorFile& file) {
  return {
      .seed = std::bit_cast<std::uint64_t>(file.get<std::int64_t>(key::seed)),
      .steps = read_count(file, key::steps),
      .batches = read_count(file, key::batches),
      .epochs = read_count(file, key::epochs),
      .accumulated = {file.get<std::int64_t>(key::logical_batch), read_count(file, key::examples),
                      file.get<double>(key::terms), read_count(file, key::is_sum) != 0}};
}

void check_optimizer(const TensorFile& file, const UpdateRule& rule) {
  if (!file.has(key::optimizer)) {
    fail("{}: it holds weights, but is no checkpoint of a Trainer. Read it with Weights::load",
         file.path());
  }
  const auto& name = file.get<std::string>(key::optimizer);
  if (name == rule.name()) return;
  fail(
      "{}: it is a checkpoint of {}, but this trainer uses {}. Weights::load reads just its "
      "weights",
      file.path(), name, rule.name());
}

void check_lora(const TensorFile& file, const std::optional<LoraOptions>& lora) {
  if (file.has(key::lora_alpha) != lora.has_value()) {
    fail(
        "{}: it is a checkpoint of a run {} LoRA, unlike this one. To start a new run, name "
        "another file",
        file.path(), lora ? "without" : "with");
  }
  if (!lora || file.get<double>(key::lora_alpha) == lora->alpha) return;
  fail("{}: its adapters were trained with alpha {}, but this trainer has {}", file.path(),
       file.get<double>(key::lora_alpha), lora->alpha);
}

void check_base(const TensorFile& file, const Store& weights) {
  const auto& names = file.get<std::vector<std::string>>(key::base_names);
  const auto& fingerprints = file.get<std::vector<std::string>>(key::base_fingerprints);
  if (fingerprints.size() != names.size()) file.fail_at(key::base_fingerprints);
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Store::Entry* entry = weights.find(names[i]);
    if (entry == nullptr) {
      fail(
          "{}: it holds adapters for a base with the weight {:?}, which is not here. Load that "
          "base first",
          file.path(), names[i]);
    }
    if (const std::string ours = fingerprint_of(*entry); ours != fingerprints[i]) {
      fail(
          "{}: it holds adapters for another base: the type and checksum of {:?} were {}, but are "
          "{} here",
          file.path(), names[i], fingerprints[i], ours);
    }
  }
}

std::optional<ModelNames> read_model(const TensorFile& file, const Stepper& stepper) {
  if (!file.has(key::tensors)) return std::nullopt;
  ModelNames names{file.get<std::vector<std::string>>(key::tensors),
                   file.get<std::vector<std::string>>(key::trained)};
  if (stepper.has_traced() && names != *stepper.model()) {
    fail("{}: it is a checkpoint of another model: {}", file.path(),
         difference(*stepper.model(), names, "the checkpoint"));
  }
  return names;
}

RunPosition read_position(const TensorFile& file, const RunPlan& plan) {
  if (!file.has(key::run_steps)) {
    fail(
        "{}: Trainer::save wrote it, so it has no position in the data to resume from. Read it "
        "with Trainer::load, and give fit another file",
        file.path());
  }
  for (const auto& [name, ours] : plan) {
    const auto& theirs = file.get<std::string>(key::plan_prefix + name);
    if (theirs == ours) continue;
    fail(
        "{}: it is a checkpoint of another run: its {} is {}, but this run's is {}. To start a new "
        "run, remove the file or name another",
        file.path(), name, theirs, ours);
  }
  std::span<const double> numbers = file.get<std::vector<double>>(key::run_results);
  if (numbers.empty() || numbers.size() % (2 * numbers_per_results) != 0)
    file.fail_at(key::run_results);
  RunPosition position{.steps = read_count(file, key::run_steps)};
  for (; !numbers.empty(); numbers = numbers.subspan(2 * numbers_per_results)) {
    position.finished.push_back({std::ssize(position.finished) + 1, results_from(file, numbers),
                                 results_from(file, numbers.subspan(numbers_per_results))});
  }
  position.current = position.finished.back();
  position.finished.pop_back();
  return position;
}

}  // namespace

void save_checkpoint(const std::string& path, const Stepper& stepper, const RunRecord* run) {
  std::vector<TensorSource> weights, slots;
  for (const auto& [name, entry] : stepper.weights().entries()) {
    if (is_base(stepper, name, entry)) continue;
    // State and frozen weights may hold infinities on purpose.
    const bool trained =
        stepper.model() && std::ranges::binary_search(stepper.model()->trained, name);
    const TensorSource source = source_of(name, entry);
    weights.push_back(trained ? refusing_non_finite(source, path) : source);
  }
  const bool accumulating = stepper.counters().accumulated.examples > 0;
  for (const auto& [name, entry] : stepper.slots().entries()) {
    if (!accumulating && name.starts_with(slot_name(accumulator_slot, ""))) continue;
    slots.push_back(refusing_non_finite(source_of(name, entry), path));
  }
  Metadata metadata = describe(stepper);
  if (stepper.recipe().lora) describe_base(metadata, stepper);
  if (run != nullptr) describe_run(metadata, *run);
  write_tensor_file(path, weights, slots, std::move(metadata));
}

void load_checkpoint(const std::string& path, Stepper& stepper, RunRecord* run) {
  const TensorFile file(path);
  check_optimizer(file, *stepper.recipe().rule);
  check_lora(file, stepper.recipe().lora);
  if (stepper.recipe().lora) check_base(file, stepper.weights());
  const std::optional<ModelNames> model = read_model(file, stepper);
  const Counters counters = read_counters(file);
  RunPosition position = run != nullptr ? read_position(file, run->plan) : RunPosition{};
  StagedLoad weights(stepper.weights(), file, file.weights(), StagedLoad::OtherType::refuse);
  StagedLoad slots(stepper.slots(), file, file.extras(), StagedLoad::OtherType::refuse);

  stepper.reset();  // the slots that the file leaves out are zero
  weights.commit();
  slots.commit();
  for (const FileTensor& tensor : file.weights()) {
    const std::string& name = tensor.info.name;
    if (stepper.recipe().lora && !is_adapter_name(name)) stepper.weights().mark_as_state(name);
  }
  stepper.counters() = counters;
  if (model) stepper.expect_model(*model, path);
  if (run != nullptr) run->position = std::move(position);
}

}  // namespace einloom
