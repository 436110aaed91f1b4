// Recurrences, token by token in one kernel for each pass. The gradient keeps about twice the root
// of the length in states.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

using Slots = ir::Recurrence::Slots;

// A thread holds no more of a state, and a row of it lies within a warp.
constexpr std::int64_t most_held = 32, most_lanes = 32;

std::int64_t power_of_two_from(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// The `RecurrenceSizes` of kernels/recurrence.cuh.
struct RecurrenceGrid {
  RecurrenceGrid(const Shape& keys, const Shape& values)
      : lanes(std::min(power_of_two_from(keys[3]), most_lanes)),
        groups(std::clamp(power_of_two_from(values[3]), most_lanes / lanes, usual_threads / lanes)),
        columns(divide_up(keys[3], lanes)),
        rows(std::min(most_held / columns, divide_up(values[3], groups))),
        slabs(divide_up(values[3], groups * rows)),
        blocks(values[0] * values[2] * slabs),
        chunk(std::llround(std::ceil(std::sqrt(values[1])))) {}

  std::int64_t lanes, groups, columns, rows, slabs, blocks, chunk;
};

/// A `Floats`.
std::string as_floats(const std::string& pointer, const plan::View& view) {
  return fmt::format("{{{}, {}}}", pointer, fmt::join(std::span(view.strides).first(3), ", "));
}

class RecurrenceWriter {
 public:
  RecurrenceWriter(Launches& launches, const plan::Call& call, std::span<const plan::View> inputs)
      : options(std::get<ir::Recurrence>(call.attributes)),
        grid(inputs[Slots::key].shape, inputs[Slots::value].shape),
        out(launches, "recurrence.cuh"),
        name_(name_of(call.op)) {
    const Shape& keys = inputs[Slots::key].shape;
    const Shape& values = inputs[Slots::value].shape;
    const Shape sizes = {values[1],   values[2],    keys[2],   keys[3],    values[3], grid.lanes,
                         grid.groups, grid.columns, grid.rows, grid.slabs, grid.chunk};
    out.line("constexpr RecurrenceSizes sizes = {{{}, {}, {}, {}}};", fmt::join(sizes, ", "),
             inputs[Slots::decay].shape[3] > 1, options.erases, options.has_rates);
    const std::string tensors =
        by_slot([&](int slot) { return as_floats(out.read(inputs[slot]), inputs[slot]); });
    out.line("const Recurrence<sizes> recurrence = {{{}, {}}};", tensors,
             out.read_rows(inputs[options.slots().starts]));
  }

  /// A `RecurrenceTensors`, whose members `tensor` writes.
  std::string by_slot(const std::function<std::string(int)>& tensor) const {
    const Slots slots = options.slots();
    std::vector<std::string> members;
    for (int slot = 0; slot <= Slots::state; ++slot) members.push_back(tensor(slot));
    for (const int slot : {slots.probe, slots.erase, slots.rates})
      members.push_back(slot != 0 ? tensor(slot) : "{}");
    return fmt::format("{{{}}}", fmt::join(members, ", "));
  }

  void launch() {
    out.launch({.name = name_,
                .blocks = grid.blocks,
                .threads = static_cast<int>(grid.lanes * grid.groups)},
               name_);
  }

  ir::Recurrence options;
  RecurrenceGrid grid;
  KernelWriter out;

 private:
  std::string name_;
};

/// `[b t g c]` as `[b t g count c]`, where a row's `count` parts are neighbours.
plan::View in_parts(const plan::View& dense, std::int64_t count) {
  const Shape& shape = dense.shape;
  return plan::dense_view(dense.buffer, {shape[0], shape[1], shape[2] / count, count, shape[3]},
                          plan::row_major_order(5));
}

}  // namespace

bool supports_recurrence(const ir::Graph& graph, const ir::Node& node) {
  const ir::Value key = node.inputs[Slots::key + (node.op == ir::Op::recurrence ? 0 : 2)];
  return graph.type(key).shape[3] <= most_held * most_lanes;
}

void add_recurrence(Launches& launches, const plan::Call& call) {
  RecurrenceWriter writer(launches, call, call.inputs);
  const std::string outputs = as_floats(writer.out.write(call.results[0]), call.results[0]);
  writer.out.line("recurrence.forward({}, {});", outputs,
                  as_floats(writer.out.write(call.results[1]), call.results[1]));
  writer.launch();
}

void add_recurrence_gradient(Launches& launches, const plan::Call& call) {
  RecurrenceWriter writer(launches, call, std::span(call.inputs).subspan(2));
  const RecurrenceGrid& grid = writer.grid;
  const Shape& values = call.results[Slots::value].shape;

  // What sums over a state's rows comes in a part from each block.
  std::vector<plan::View> parts = call.results;
  for (int slot = 0; slot < std::ssize(parts); ++slot) {
    Shape shape = parts[slot].shape;
    shape[2] = values[2] * grid.slabs;
    if (slot != Slots::value && slot != Slots::state && shape != parts[slot].shape)
      parts[slot] = launches.temporary(DType::f32, shape);
  }
  const std::int64_t states = divide_up(values[1], grid.chunk) + grid.chunk;
  const plan::View saved = launches.temporary(
      DType::f32, {grid.blocks, states, grid.rows * grid.columns, grid.lanes * grid.groups});

  const std::string d_out = as_floats(writer.out.read(call.inputs[0]), call.inputs[0]);
  const std::string d_state = as_floats(writer.out.read(call.inputs[1]), call.inputs[1]);
  const std::string gradients = writer.by_slot(
      [&](int slot) { return as_floats(writer.out.write(parts[slot]), parts[slot]); });
  writer.out.line("recurrence.backward({}, {}, {}, {});", d_out, d_state, gradients,
                  writer.out.write(saved));
  writer.launch();

  for (std::size_t slot = 0; slot < parts.size(); ++slot) {
    const plan::View& result = call.results[slot];
    if (const std::int64_t count = parts[slot].shape[2] / result.shape[2]; count > 1)
      launches.sum(in_parts(parts[slot], count), in_parts(result, 1));
  }
}

}  // namespace einloom::cuda
