#include "train/step/memory.h"

#include "base/error.h"
#include "runtime/compiled.h"

namespace einloom {
namespace {

std::string size_text(std::size_t bytes) {
  constexpr double mebibyte = 1 << 20;
  constexpr double gibibyte = 1 << 30;
  const auto size = static_cast<double>(bytes);
  return size < gibibyte ? fmt::format("{:.1f} MiB", size / mebibyte)
                         : fmt::format("{:.2f} GiB", size / gibibyte);
}

/// All but the temporaries, which take far longer to find.
MemoryNeed lasting_need(const ir::Graph& traced, const Store& weights, const Store& slots) {
  MemoryNeed need{.available = weights.target()->available_memory()};
  for (const ir::Input& input : traced.inputs) {
    const std::size_t bytes = input.type.bytes();
    if (input.role != ir::Role::weight && input.role != ir::Role::state) {
      need.working += bytes;
      continue;
    }
    const bool is_slot = input.name.starts_with(slot_prefix);
    (is_slot ? need.optimizer : need.weights) += bytes;
    // The system counts the pages of a mapped file as free already.
    const Store::Entry* entry = (is_slot ? slots : weights).find(input.name);
    if (entry != nullptr && !entry->buffer->is_lent()) need.available += bytes;
  }
  for (ir::Value output : traced.outputs) need.working += traced.type(output).bytes();
  return need;
}

MemoryNeed whole_need(const ir::Graph& traced, const Store& weights, const Store& slots) {
  const Target& target = *weights.target();
  MemoryNeed need = lasting_need(traced, weights, slots);
  need.working += target.working_memory(lower_for(target, traced));
  return need;
}

/// A quick bound on the temporaries: those of the graph as it was traced, as if each had copies.
double most_working_memory(const Target& target, const ir::Graph& traced) {
  constexpr double copies = 8;
  return copies * static_cast<double>(target.Target::working_memory(traced));
}

}  // namespace

std::string MemoryNeed::text() const {
  return fmt::format("{} ({} of weights, {} for the optimizer, {} to work in), with {} available",
                     size_text(total()), size_text(weights), size_text(optimizer),
                     size_text(working), size_text(available));
}

MemoryNeed memory_need(const Recipe& recipe, Task task, std::span<const Type> batch,
                       const Store& slots) {
  const Store& weights = Access::store(recipe.weights);
  StepGraph traced = trace_step(recipe, task, batch);
  if (task == Task::accumulate) {
    // The optimizer's own graph adds its moments, as inputs that this one does not read.
    const StepGraph apply = trace_apply(recipe, traced.trained, slots);
    for (const ir::Input& input : apply.graph.inputs) {
      if (input.name.starts_with(slot_prefix) && !is_accumulator_name(input.name))
        traced.graph.inputs.push_back(input);
    }
  }
  return whole_need(traced.graph, weights, slots);
}

void check_memory(const ir::Graph& traced, const Store& weights, const Store& slots) {
  const MemoryNeed lasting = lasting_need(traced, weights, slots);
  const double most =
      static_cast<double>(lasting.total()) + most_working_memory(*weights.target(), traced);
  if (most <= static_cast<double>(lasting.available)) return;
  const MemoryNeed need = whole_need(traced, weights, slots);
  if (need.fits()) return;
  fail("out of memory: a step on {} needs {}. {}", weights.target()->name(), need.text(),
       lasting.fits() ? "Use a smaller physical batch or shorter examples, or recompute groups"
                      : "Train fewer weights, as LoRA does, or use a smaller or quantized model");
}

}  // namespace einloom
