#include "export/source_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/names.h"
#include "ops/adapters.h"
#include "runtime/adapter_file.h"
#include "runtime/mapped_weights.h"
#include "runtime/store.h"

namespace einloom::exporting {
namespace {

constexpr std::string_view caller = "export_model";

ir::Graph trace_example(const Store& store, const Signature& signature,
                        const std::optional<LoraOptions>& lora) {
  const auto builder = std::make_shared<Builder>(store.trace_options(/*training=*/false, lora));
  Trace trace = builder->trace();
  const std::vector<Tensor> arguments = arguments_at(*builder, signature, signature.example_sizes);
  return builder->finish(signature.function->function(trace, arguments).tensors);
}

std::vector<std::string> matrices_of(const ir::Graph& traced) {
  std::vector<std::string> names;
  for (const ir::Input& input : traced.inputs) {
    if (input.role == ir::Role::weight && input.type.rank() >= 2) names.push_back(input.name);
  }
  return names;
}

/// A `Program` refuses a target that picks nothing, but here it may be for another function.
std::optional<LoraOptions> narrowed_to(std::optional<LoraOptions> lora,
                                       std::span<const std::string> matrices) {
  if (!lora) return lora;
  std::erase_if(lora->targets, [&](const std::string& target) {
    return unmatched_pattern({&target, 1}, matrices) != nullptr;
  });
  return lora->targets.empty() ? std::nullopt : lora;
}

Array bytes_before_inference(const Store& store, const ir::Input& input) {
  const Store::Entry& entry = *store.find(input.name);
  Array values(entry.stored.type.dtype, entry.stored.type.shape);
  if (!entry.before_inference) {
    read_unchanged(*entry.buffer, [&] { entry.buffer->read(values.bytes()); });
  } else if (entry.before_inference->was_initial) {
    return initial_values(input, store.seed());
  } else {
    std::ranges::copy(entry.before_inference->bytes, values.bytes().begin());
  }
  return values;
}

}  // namespace

SourceModel::SourceModel(std::span<const Signature> signatures, const Weights& weights,
                         const std::optional<LoraOptions>& lora)
    : copy_(weights.device()), lora_(lora) {
  const Store& store = Access::store(weights);
  if (lora) {
    check_lora_options(*lora, caller);
    AlphaCheck().require(store, *lora, caller);
    if (std::ranges::none_of(weights.names(), is_adapter_name))
      fail(
          "export_model: it has the option `lora`, but the weights have no adapters. Load them "
          "first");
  }
  std::vector<std::string> all_matrices;
  for (const Signature& signature : signatures) {
    const std::vector<std::string> matrices = matrices_of(trace_example(store, signature, {}));
    all_matrices.insert(all_matrices.end(), matrices.begin(), matrices.end());
    const ProgramOptions options = {narrowed_to(lora, matrices)};
    const ir::Graph traced = trace_example(store, signature, options.lora);
    if (traced.roots().empty())
      fail("export_model: {} returns no tensor and updates no state", signature.function->name);
    check_adapters_fit(store, traced, caller);
    // This checks the weights, and creates those that are new, without running anything.
    Program(signature.function->function, weights, options).explain(examples_of(signature));
    copy_tensors(weights, traced);
    programs_.emplace_back(signature.function->function, copy_, options);
  }
  if (const std::string* target = lora ? unmatched_pattern(lora->targets, all_matrices) : nullptr)
    fail("export_model: LoRA's target {:?} matches no weight with two axes or more", *target);

  for (const std::string& name : copy_.names()) {
    const auto& before = store.find(name)->before_inference;
    if (is_state(name) || !before || !before->was_initial) continue;
    fail(
        "export_model: another program writes the state {:?}, and no exported function does. "
        "Export that function too",
        name);
  }
}

void SourceModel::copy_tensors(const Weights& weights, const ir::Graph& traced) {
  const Store& store = Access::store(weights);
  for (const ir::Input& input : traced.inputs) {
    const bool is_named = input.role == ir::Role::weight || input.role == ir::Role::state;
    if (!is_named || copy_.contains(input.name)) continue;
    if (input.role == ir::Role::weight && store.find(input.name)->source == Store::Source::init)
      untrained_.push_back(input.name);
    Access::store(copy_).create(input.name, store.find(input.name)->stored,
                                bytes_before_inference(store, input).bytes());
  }
  for (const ir::Update& update : traced.updates) {
    const std::string& name = traced.inputs[update.input].name;
    first_states_.try_emplace(name, copy_.get(name));
  }
}

TraceOptions SourceModel::trace_options() const {
  return {.find = [this](const std::string& name) {
    const Store::Entry* entry = Access::store(copy_).find(name);
    if (entry == nullptr) fail("it uses {:?}, which it does not for the examples", name);
    return std::optional(Stored{entry->stored.value_type()});
  }};
}

Array SourceModel::values(const std::string& name) const {
  if (is_state(name)) return first_states_.at(name);
  if (!lora_ || !copy_.contains(name + ".lora_a")) return copy_.get(name);
  LoraOptions own = *lora_;
  own.targets = {"*"};
  const Shape shape = Access::store(copy_).find(name)->stored.value_type().shape;
  const auto merged = [&](Trace& trace) { return trace.weight(name, shape, init::zeros); };
  return std::move(Program(merged, copy_, {own})()[0]);
}

void SourceModel::reset_state() {
  for (const auto& [name, first] : first_states_) copy_.set(name, first);
}

std::vector<Tensor> arguments_at(Builder& builder, const Signature& signature,
                                 const AxisSizes& sizes) {
  std::vector<Tensor> arguments;
  arguments.reserve(signature.function->inputs.size());
  for (const ExportInput& input : signature.function->inputs) {
    const DType dtype = input.example.dtype() == DType::i64 ? DType::i32 : input.example.dtype();
    arguments.push_back(builder.argument({dtype, signature.shape_of(arguments.size(), sizes)}));
  }
  return arguments;
}

std::vector<Array> examples_of(const Signature& signature) {
  std::vector<Array> examples;
  examples.reserve(signature.function->inputs.size());
  for (const ExportInput& input : signature.function->inputs) examples.push_back(input.example);
  return examples;
}

}  // namespace einloom::exporting
