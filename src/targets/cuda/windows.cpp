// Convolution by cuDNN, and pooling by kernels of ours.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

using ir::Op;
using Result = Convolution::Result;

Result result_of(Op op) {
  if (op == Op::convolution) return Result::y;
  return op == Op::transposed_convolution ? Result::x : Result::w;
}

/// Puts what belongs to the two inputs and the result of `op` in the order x, w, y.
template <class T>
std::array<T, 3> by_role(Op op, const T& first, const T& second, const T& result) {
  if (op == Op::convolution) return {first, second, result};
  if (op == Op::transposed_convolution) return {result, second, first};
  return {first, result, second};
}

/// cuDNN needs two spatial axes, and a true stride even for an axis of size 1.
Strided channels_last(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  Strided tensor{shape, Shape(shape.size())};
  const plan::Order order = plan::channels_last_order(shape.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    tensor.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return tensor;
}

Convolution describe(Op op, const ir::Window& window, const std::array<Shape, 3>& shapes,
                     ComputePrecision precision) {
  const auto spatial = [](Shape values, std::int64_t neutral) {
    if (values.size() == 1) values.insert(values.begin(), neutral);
    return values;
  };
  return {.result = result_of(op),
          .dtype = precision == ComputePrecision::bf16 ? DType::bf16 : DType::f32,
          .tf32 = precision == ComputePrecision::tf32,
          .x = channels_last(shapes[0]),
          .w = channels_last(shapes[1]),
          .y = channels_last(shapes[2]),
          .stride = spatial(window.stride, 1),
          .padding = spatial(window.padding, 0),
          .dilation = spatial(window.dilation, 1)};
}

}  // namespace

bool supports_convolution(const ir::Graph& graph, const ir::Node& node, Gpu& gpu,
                          ComputePrecision precision) {
  const auto shapes = by_role(node.op, graph.type(node.inputs[0]).shape,
                              graph.type(node.inputs[1]).shape, node.type().shape);
  const auto is_empty = [](const Shape& shape) { return element_count(shape) == 0; };
  const auto& window = node.get<ir::Window>();
  return window.input.size() <= 3 && std::ranges::none_of(shapes, is_empty) &&
         gpu.routine(describe(node.op, window, shapes, precision)) != nullptr;
}

void add_convolution(Launches& launches, const plan::Call& call) {
  const plan::View& result = call.results[0];
  const plan::Order order = plan::channels_last_order(result.shape.size());
  // A weight is row-major, which is channels-last only if it has one channel or one tap.
  const auto is_ready = [&](const plan::View& view) {
    return plan::is_dense(view, order) && view.offset * size_of(launches.dtype(view)) % 16 == 0;
  };
  const auto input = [&](const plan::View& view) {
    return reading(is_ready(view) ? view : launches.copy_of(view, order));
  };
  const Operand first = input(call.inputs[0]);
  const Operand second = input(call.inputs[1]);
  const plan::View computed =
      is_ready(result) ? result : launches.temporary(launches.dtype(result), result.shape, order);
  const auto operands = by_role(call.op, first, second, writing(computed));
  const auto shapes = by_role(call.op, call.inputs[0].shape, call.inputs[1].shape, result.shape);
  Routine* routine = launches.gpu().routine(
      describe(call.op, std::get<ir::Window>(call.attributes), shapes, launches.precision()));
  ensure(routine != nullptr, "cuDNN declines a convolution that it took before");
  launches.add({.label = fmt::format("cuDNN {} {} {}", name_of(call.op), to_text(shapes[0]),
                                     to_text(shapes[1])),
                .routine = routine,
                .operands = {operands.begin(), operands.end()},
                .uses_dnn = true});
  if (!is_ready(result)) launches.copy(computed, result);
}

void add_pooling(Launches& launches, const plan::Call& call) {
  const auto& window = std::get<ir::Window>(call.attributes);
  const Shape output = window.output();
  std::vector<std::string> slides(3 - output.size(), "{1, 1, 1, 1, 0}");
  for (std::size_t axis = 0; axis < output.size(); ++axis) {
    slides.push_back(fmt::format("{{{}, {}, {}, {}, {}}}", window.input[axis], output[axis],
                                 window.kernel[axis], window.stride[axis], window.padding[axis]));
  }
  KernelWriter out(launches, "pooling.cuh");
  std::vector<std::string> tensors;
  tensors.reserve(call.inputs.size() + 1);
  for (const plan::View& input : call.inputs) tensors.push_back(out.read(input));
  tensors.push_back(out.write(call.results[0]));
  const Shape& shape = call.results[0].shape;
  out.line("{}({{{}, {}, {}}}, {});", name_of(call.op), shape[0], shape[1], fmt::join(slides, ", "),
           fmt::join(tensors, ", "));
  out.launch(name_of(call.op), element_count(shape));
}

}  // namespace einloom::cuda
