#include "train/run/checkpoint.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/store_file.h"

namespace einloom {
namespace {

namespace key {
constexpr const char* optimizer = "einloom.trainer.optimizer";
constexpr const char* seed = "einloom.trainer.seed";
constexpr const char* stream = "einloom.trainer.stream";
constexpr const char* steps = "einloom.trainer.steps";
constexpr const char* batches = "einloom.trainer.batches";
constexpr const char* epochs = "einloom.trainer.epochs";
constexpr const char* tensors = "einloom.trainer.tensors";
constexpr const char* trained = "einloom.trainer.trained";
constexpr const char* base_names = "einloom.base.names";
constexpr const char* base_fingerprints = "einloom.base.fingerprints";
constexpr const char* logical_batch = "einloom.accumulated.logical_batch";
constexpr const char* examples = "einloom.accumulated.examples";
constexpr const char* terms = "einloom.accumulated.terms";
constexpr const char* is_sum = "einloom.accumulated.is_sum";
}  // namespace key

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
  if (counters.stream) metadata[key::stream] = *counters.stream;
  if (stepper.model()) {
    metadata[key::tensors] = stepper.model()->tensors;
    metadata[key::trained] = stepper.model()->trained;
  }
  return metadata;
}

void describe_base(Metadata& metadata, const Stepper& stepper) {
  std::vector<std::string> names, fingerprints;
  for (const auto& [name, entry] : stepper.weights().entries()) {
    const bool unused =
        stepper.model() && !std::ranges::binary_search(stepper.model()->tensors, name);
    if (unused || !is_left_out(stepper, name, entry)) continue;
    names.push_back(name);
    fingerprints.push_back(fingerprint_of(entry));
  }
  metadata[file_format::version_key] = std::int64_t{2};  // version 1 would not check the base
  metadata[lora_alpha_key] = stepper.recipe().lora->alpha;
  metadata[key::base_names] = names;
  metadata[key::base_fingerprints] = fingerprints;
}

Counters read_counters(const TensorFile& file) {
  return {
      .seed = std::bit_cast<std::uint64_t>(file.get<std::int64_t>(key::seed)),
      .stream = file.has(key::stream) ? read_count(file, key::stream) : 0,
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
  if (file.has(lora_alpha_key) != lora.has_value()) {
    fail(
        "{}: it is a checkpoint of a run {} LoRA, unlike this one. To start a new run, name "
        "another file",
        file.path(), lora ? "without" : "with");
  }
  if (!lora || file.get<double>(lora_alpha_key) == lora->alpha) return;
  fail("{}: its adapters were trained with alpha {}, but this trainer has {}", file.path(),
       file.get<double>(lora_alpha_key), lora->alpha);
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

}  // namespace

bool is_left_out(const Stepper& stepper, const std::string& name, const Store::Entry& entry) {
  return stepper.recipe().lora && !is_adapter_name(name) && !entry.used_as_state &&
         !entry.goes_with_adapters && !stepper.trains(name);
}

std::int64_t read_count(const TensorFile& file, const char* name) {
  const std::int64_t count = file.get<std::int64_t>(name);
  if (count < 0 || count > largest_count) file.fail_at(name);
  return count;
}

void save_checkpoint(const std::string& path, const Stepper& stepper, Metadata more) {
  std::vector<TensorSource> weights, slots;
  for (const auto& [name, entry] : stepper.weights().entries()) {
    if (is_left_out(stepper, name, entry)) continue;
    // The next step depends on the state that the loss uses, whoever wrote it.
    const bool used = stepper.model() && std::ranges::binary_search(stepper.model()->tensors, name);
    std::optional<TensorSource> source =
        used ? source_of(name, entry, stepper.trains(name), path)
             : source_before_inference(name, entry, /*must_be_finite=*/false, path);
    if (source) weights.push_back(std::move(*source));
  }
  const bool accumulating = stepper.counters().accumulated.examples > 0;
  for (const auto& [name, entry] : stepper.slots().entries()) {
    if (accumulating || !is_accumulator_name(name))
      slots.push_back(source_of(name, entry, /*must_be_finite=*/true, path));
  }
  Metadata metadata = describe(stepper);
  metadata.merge(more);
  metadata.merge(describe_adapters(stepper.weights()));
  if (stepper.recipe().lora) describe_base(metadata, stepper);
  write_tensor_file(path, weights, slots, std::move(metadata));
}

void load_checkpoint(const std::string& path, Stepper& stepper, const Approve& approve) {
  const TensorFile file(path);
  check_optimizer(file, *stepper.recipe().rule);
  check_lora(file, stepper.recipe().lora);
  if (stepper.recipe().lora) check_base(file, stepper.weights());
  const std::optional<ModelNames> model = read_model(file, stepper);
  const Counters counters = read_counters(file);
  StagedLoad weights(stepper.weights(), file, file.weights(), StagedLoad::OtherType::refuse);
  StagedLoad slots(stepper.slots(), file, file.extras(), StagedLoad::OtherType::refuse);
  if (approve) approve(file, counters);
  for (const FileTensor& slot : file.extras()) stepper.require_known_slot(slot.info.name);

  stepper.reset();  // the slots that the file leaves out are zero
  weights.commit();
  slots.commit();
  stepper.counters() = counters;
  stepper.weights().reserve_stream(*counters.stream);
  if (model) stepper.expect_model(*model, path);
}

}  // namespace einloom
