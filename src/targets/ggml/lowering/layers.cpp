#include "targets/ggml/lowering/layers.h"

#include <algorithm>

#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/contraction.h"
#include "targets/ggml/lowering/windows.h"

namespace einloom::ggml_target {
namespace {

using ir::Op;

bool only_its_gradient_reads_the_logsumexp(const ir::Graph& graph, const ir::Node& attention) {
  const ir::Value logsumexp = {static_cast<ir::NodeId>(&attention - graph.nodes.data()), 1};
  return std::ranges::count(graph.roots(), logsumexp) == 0 &&
         std::ranges::all_of(graph.nodes, [&](const ir::Node& node) {
           return node.op == Op::attention_gradient ||
                  std::ranges::count(node.inputs, logsumexp) == 0;
         });
}

/// ggml copies the channels that do not rotate in pairs, and its frequencies are a running product,
/// whose error grows with their number. It takes divisors as a tensor, which spliced code could not
/// hold.
bool suits_ggml(const ir::Rope& rope, std::int64_t channels) {
  constexpr std::int64_t most_dimensions = 512;
  return channels % 2 == 0 && rope.dimensions > 0 && rope.dimensions <= most_dimensions &&
         rope.divisors.empty();
}

Value mean_of_rows(const Value& x) {
  return sum_of_rows(x) * (1 / static_cast<double>(x.shape.back()));
}

}  // namespace

bool has_kernel(const ir::Graph& graph, const ir::Node& node) {
  switch (node.op) {
    case Op::softmax:
    case Op::rms_norm:
    case Op::layer_norm: return true;
    case Op::cumsum: return node.type().dtype == DType::f32;
    case Op::rope: return suits_ggml(node.get<ir::Rope>(), node.type().shape[3]);
    case Op::attention:
      return node.get<ir::Attention>().is_plain() &&
             only_its_gradient_reads_the_logsumexp(graph, node);
    case Op::attention_gradient: return node.get<ir::Attention>().is_plain();
    case Op::interpolate:
      return has_resampling_kernel(node.get<ir::Resampling>(), graph.type(node.inputs[0]).shape);
    default: return has_window_kernel(node);
  }
}

Value softmax(const Value& x) {
  const DistinctRows rows(as_f32(x), Need::dense);
  return rows.restore(x.emitter->call(ggml_soft_max, rows.tensor()));
}

Value cumsum(const Value& x) {
  const DistinctRows rows(as_f32(x), Need::dense);
  return rows.restore(x.emitter->call(ggml_cumsum, rows.tensor()));
}

Value rms_norm(const Value& x, double epsilon) {
  constexpr std::int64_t most_work_groups = 65535;  // Vulkan starts one for each row
  const DistinctRows rows(as_f32(x), Need::aligned_rows);
  const std::span outer = std::span(rows.tensor()->ne).subspan(1);
  const Dialect& dialect = x.emitter->dialect();
  if (!dialect.is_cpu() && !dialect.is_export() && std::ranges::max(outer) > most_work_groups) {
    return x / apply(ggml_sqrt, mean_of_rows(x * x) + epsilon);
  }
  return rows.restore(x.emitter->call(ggml_rms_norm, rows.tensor(), static_cast<float>(epsilon)));
}

Value layer_norm(const Value& x, double epsilon) {
  // GPU kernels take the mean square less the squared mean, which cancels badly.
  if (x.emitter->dialect().is_gpu()) return rms_norm(x - mean_of_rows(x), epsilon);
  const DistinctRows rows(as_f32(x), Need::dense);
  return rows.restore(x.emitter->call(ggml_norm, rows.tensor(), static_cast<float>(epsilon)));
}

Value rope(const Value& x, const Value& positions, const ir::Rope& rope) {
  // ggml has one list of positions, so a batch with several becomes one long sequence.
  const Shape axes = {x.shape[0] / positions.shape[0], positions.elements(), x.shape[2],
                      x.shape[3]};
  ggml_tensor* heads = tensor_of(as_f32(x), axes, Need::aligned_rows);
  ggml_tensor* list = tensor_of(stored_as(positions, GGML_TYPE_I32), {axes[1]}, Need::dense);
  ggml_tensor* turned =
      x.emitter->call(ggml_rope_ext, heads, list, nullptr, static_cast<int>(rope.dimensions),
                      rope.interleaved ? GGML_ROPE_TYPE_NORMAL : GGML_ROPE_TYPE_NEOX, 0,
                      static_cast<float>(rope.base), 1.F, 0.F, 1.F, 0.F, 0.F);
  return value_of(*x.emitter, turned, x.shape);
}

}  // namespace einloom::ggml_target
