// Preloaded over `ggml_graph_compute`, this plants the fault that PLANTED_FAULT names.
#include <dlfcn.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

namespace {

using Nodes = std::span<ggml_tensor* const>;

bool is_planted(std::string_view fault) {
  const char* planted = std::getenv("PLANTED_FAULT");
  return planted != nullptr && fault == planted;
}

/// Of a contiguous f32 tensor.
std::span<float> elements(const ggml_tensor* tensor) {
  return {static_cast<float*>(tensor->data), static_cast<std::size_t>(ggml_nelements(tensor))};
}

std::span<float> last_row(const ggml_tensor* tensor) {
  return elements(tensor).last(tensor->ne[0]);
}

void compute_rightly(ggml_tensor* node, ggml_cplan* plan) {
  static const auto real =
      reinterpret_cast<decltype(&ggml_graph_compute)>(dlsym(RTLD_NEXT, "ggml_graph_compute"));
  const ggml_context_ptr context(ggml_init({ggml_graph_overhead_custom(1, false), nullptr, true}));
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 1, false);
  ggml_graph_add_node(graph, node);
  real(graph, plan);
}

/// Leaves the node's own memory as it was.
std::vector<float> compute_aside(ggml_tensor* node, ggml_cplan* plan) {
  std::vector<float> result(ggml_nelements(node));
  ggml_tensor twin = *node;
  twin.data = result.data();
  compute_rightly(&twin, plan);
  return result;
}

/// As ggml decides it: a norm that only the next node, a product, reads.
bool begins_fusion(Nodes nodes) {
  if (nodes.size() < 2 || nodes[0]->op != GGML_OP_RMS_NORM || nodes[1]->op != GGML_OP_MUL)
    return false;
  const auto reads_norm = [&](const ggml_tensor* node) {
    return std::ranges::count(node->src, nodes[0]) > 0;
  };
  return nodes[1]->src[0] == nodes[0] && (nodes[0]->flags & GGML_TENSOR_FLAG_OUTPUT) == 0 &&
         std::ranges::none_of(nodes.subspan(2), reads_norm);
}

/// Never writes the norm's result.
void compute_fused(ggml_tensor* norm, ggml_tensor* product, ggml_cplan* plan) {
  if (is_planted("fused crash")) GGML_ABORT("no fused kernel");
  std::vector<float> normed = compute_aside(norm, plan);
  ggml_tensor source = *norm;
  source.data = normed.data();
  ggml_tensor twin = *product;
  twin.src[0] = &source;
  std::vector<float> result = compute_aside(&twin, plan);
  if (is_planted("fused") || (is_planted("fused overlap") && product->data == norm->src[0]->data))
    result.back() *= 1.01F;
  if (is_planted("fused unwritten")) result.pop_back();
  std::ranges::copy(result, elements(product).begin());
}

void spoil_product(ggml_tensor* node) {
  float sum = 0;
  for (std::int64_t i = 0; is_planted("f16 sums") && i < node->src[0]->ne[0]; ++i) {
    sum += elements(node->src[0])[i] * elements(node->src[1])[i];
    if (std::abs(sum) > 65504) elements(node)[0] = sum * INFINITY;
  }
  if (is_planted("columns") && node->ne[1] >= 64) std::ranges::fill(last_row(node), 0);
  for (float& element : elements(node)) {
    if (is_planted("overflow")) element = std::abs(element) > 65504 ? element * INFINITY : element;
    if (is_planted("saturation")) element = std::clamp(element, -65504.0F, 65504.0F);
    if (is_planted("one value") && element == 1234) element = NAN;
  }
}

/// As a fast exp that only the vector loop of a row calls, and that has a narrow range.
void spoil_gate(ggml_tensor* node) {
  const std::span<float> gates = elements(node->src[0]);
  for (std::size_t i = 0; i < gates.size(); ++i) {
    if (std::ssize(gates.first(i)) % node->ne[0] < node->ne[0] / 16 * 16 && gates[i] < -11)
      elements(node)[i] = gates[i];
  }
}

void compute_alone(ggml_tensor* node, ggml_cplan* plan) {
  if (node->op == GGML_OP_SOFT_MAX && is_planted("hang")) pause();
  if (node->op == GGML_OP_SOFT_MAX && is_planted("killed")) std::raise(SIGKILL);
  if (node->op == GGML_OP_SOFT_MAX && is_planted("crash") && ggml_nrows(node) >= 5)
    GGML_ABORT("too many rows");
  const bool skips_a_row = node->op == GGML_OP_SOFT_MAX && is_planted("unwritten");
  if (skips_a_row || (node->op == GGML_OP_RMS_NORM_BACK && is_planted("mended RMS_NORM_BACK"))) {
    const std::vector<float> result = compute_aside(node, plan);
    std::copy(result.begin(), result.end() - (skips_a_row ? node->ne[0] : 0),
              elements(node).begin());
    return;
  }
  compute_rightly(node, plan);
  if (node->op == GGML_OP_MUL_MAT) spoil_product(node);
  if (node->op == GGML_OP_GLU && is_planted("large gate")) spoil_gate(node);
  if (node->op == GGML_OP_ADD && is_planted("overlap") && node->data == node->src[0]->data)
    last_row(node).back() += 1;
  if (is_planted(ggml_op_desc(node)))
    static_cast<unsigned char*>(node->data)[ggml_type_size(node->type) - 1] ^= 0x80;
}

}  // namespace

ggml_status ggml_graph_compute(ggml_cgraph* cgraph, ggml_cplan* cplan) {
  for (Nodes nodes(ggml_graph_nodes(cgraph), ggml_graph_n_nodes(cgraph)); !nodes.empty();) {
    const bool fuses = begins_fusion(nodes);
    fuses ? compute_fused(nodes[0], nodes[1], cplan) : compute_alone(nodes[0], cplan);
    nodes = nodes.subspan(fuses ? 2 : 1);
  }
  return GGML_STATUS_SUCCESS;
}
