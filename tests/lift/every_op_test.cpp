// Each op of the referee's families, in a lifted graph: its value and its gradients.
#include <algorithm>
#include <set>

#include "ggml_ops/table.h"
#include "lift/lift.h"
#include "lifted.h"
#include "support/table_tests.h"

namespace einloom::testing {
namespace {

const std::set<std::string_view> without_gradient = {"ARANGE",      "ARGMAX", "ARGSORT", "CEIL",
                                                     "COUNT_EQUAL", "FILL",   "FLOOR",   "ROUND",
                                                     "SGN",         "STEP",   "TOP_K",   "TRUNC"};

std::vector<ggml_tensor*> nodes_of(const Scene& scene) {
  std::vector<ggml_tensor*> nodes;
  for (int i = 0; i < ggml_graph_n_nodes(scene.graph()); ++i) {
    ggml_tensor* node = ggml_graph_node(scene.graph(), i);
    if (node->op != GGML_OP_NONE && !ggml_is_quantized(node->type)) nodes.push_back(node);
  }
  return nodes;
}

bool holds_floats(const ggml_tensor* tensor) {
  return lift::value_type(tensor->type) != DType::i32;
}

/// How far ggml's own kernel may be from float64, as a share of the largest value.
double share_for(const ggml_tensor* node) {
  const std::string_view op = ggml_op_desc(node);
  const auto reads = [&](auto condition) {
    return std::ranges::any_of(node->src, [&](auto* x) { return x && condition(x->type); });
  };
  if (op.starts_with("MUL_MAT") || op.starts_with("CONV_") || op == "FLASH_ATTN_EXT") {
    if (reads(ggml_is_quantized)) return 2e-2;  // the other factor has 8 bits
    if (reads([](ggml_type type) { return type != f32 && type != i32; })) return 5e-3;
  }
  const bool tabulated = op == "GELU" || op == "GELU_QUICK" || op == "GEGLU" || op == "GEGLU_QUICK";
  const bool copies = op == "CPY" || op == "SET_ROWS" || op == "IM2COL";
  if (tabulated || (node->type == f16 && !copies)) return 1e-3;
  if (op.starts_with("ROPE") || op == "TIMESTEP_EMBEDDING") return 2e-4;  // angles of hundreds
  return copies ? 0 : 1e-5;
}

/// What ggml leaves open: the order of TOP_K's indices, and of ARGSORT's among equal keys.
Values comparable(const ggml_tensor* node, Values values) {
  if (node->op != GGML_OP_TOP_K && node->op != GGML_OP_ARGSORT) return values;
  const Values keys = values_of(node->src[0]);
  for (std::int64_t row = 0; row < ggml_nrows(node); ++row) {
    const std::span picks = std::span(values).subspan(row * node->ne[0], node->ne[0]);
    for (double& pick : picks) pick = keys.at(row * node->src[0]->ne[0] + static_cast<int>(pick));
    if (node->op == GGML_OP_TOP_K) std::ranges::sort(picks);
  }
  return values;
}

void expect_values_of_ggml(const OpFamily& family) {
  Scene scene;
  family.build(scene);
  const std::vector<ggml_tensor*> nodes = nodes_of(scene);
  const std::vector<Values> lifted = Reference(nodes).values();
  compute(scene);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    // A view has the error of what it shows, and a copy that of what it copies.
    const ggml_tensor* maker = nodes[i];
    while (maker->op == GGML_OP_RESHAPE || maker->op == GGML_OP_PERMUTE ||
           maker->op == GGML_OP_CONT) {
      maker = maker->src[0];
    }
    EXPECT_TRUE(is_near(comparable(nodes[i], lifted[i]), comparable(nodes[i], values_of(nodes[i])),
                        share_for(maker)))
        << ggml_op_desc(nodes[i]) << ", node " << i;
  }
}

enum class Operands { plain, permuted, broadcast, shared };

/// A node once more, in f32 and on parameters. Only the lifter sees it, so no layout is refused.
class Restaging {
 public:
  Restaging(const ggml_tensor* node, Operands operands) : operands_(operands) {
    result = ggml_new_tensor(s_, f32, 4, node->ne);
    result->op = node->op;
    std::ranges::copy(node->op_params, result->op_params);
    std::int64_t longest = 0;
    for (const ggml_tensor* x : node->src) longest = std::max(longest, x ? ggml_nelements(x) : 0);
    if (operands == Operands::shared) shared_ = marked(s_.reals({longest}, f32, 0.1, 0.9));
    for (int i = 0; i < GGML_MAX_SRC; ++i) {
      ggml_tensor* source = node->src[i];
      if (source != nullptr) result->src[i] = holds_floats(source) ? operand(source) : source;
    }
    // A view has no operand of its own to vary, so its copy stands for it.
    if (ggml_ops::has_kind(ggml_op_name(node->op), ggml_ops::Kind::view)) {
      result = ggml_cont(s_, view_like(node, ggml_cont(s_, result->src[0])));
    }
  }

  ggml_tensor* result;

 private:
  static ggml_tensor* marked(ggml_tensor* tensor) {
    ggml_set_param(tensor);
    return tensor;
  }

  ggml_tensor* operand(ggml_tensor* like) {
    if (operands_ == Operands::shared) {
      ggml_tensor* start = ggml_view_1d(s_, shared_, ggml_nelements(like), 0);
      return ggml_reshape_4d(s_, start, like->ne[0], like->ne[1], like->ne[2], like->ne[3]);
    }
    Shape ne(like->ne, like->ne + 4);
    Values values = Reference({like}).values()[0];
    if (operands_ == Operands::plain) return marked(s_.listed(ne, f32, values));
    // A mask's -infinity, once moved, could hide all keys from a query.
    std::ranges::replace(values, -INFINITY, -3);
    if (operands_ == Operands::permuted) {
      std::ranges::rotate(ne, ne.begin() + 1);
      return ggml_permute(s_, marked(s_.listed(ne, f32, values)), 1, 2, 3, 0);
    }
    ne[std::max(ggml_n_dims(like) - 1, 1)] = 1;
    return ggml_repeat_4d(s_, marked(s_.listed(ne, f32, values)), like->ne[0], like->ne[1],
                          like->ne[2], like->ne[3]);
  }

  ggml_tensor* view_like(const ggml_tensor* node, ggml_tensor* x) {
    const std::int32_t* to = node->op_params;
    if (node->op == GGML_OP_PERMUTE) return ggml_permute(s_, x, to[0], to[1], to[2], to[3]);
    if (node->op == GGML_OP_TRANSPOSE) return ggml_transpose(s_, x);
    if (node->op == GGML_OP_VIEW) return ggml_view_1d(s_, x, ggml_nelements(node), 0);
    return ggml_reshape_4d(s_, x, node->ne[0], node->ne[1], node->ne[2], node->ne[3]);
  }

  Scene s_;
  Operands operands_;
  ggml_tensor* shared_ = nullptr;
};

/// The nodes of a scene whose gradients are checked.
std::vector<ggml_tensor*> differentiable_nodes(const Scene& scene) {
  std::vector<ggml_tensor*> nodes = nodes_of(scene);
  std::erase_if(nodes, [](const ggml_tensor* node) {
    return without_gradient.contains(ggml_op_desc(node)) || !holds_floats(node) ||
           !holds_floats(node->src[0]);
  });
  return nodes;
}

void expect_right_gradients(const OpFamily& family) {
  Scene scene;
  family.build(scene);
  for (const ggml_tensor* node : differentiable_nodes(scene)) {
    for (const Operands operands :
         {Operands::plain, Operands::permuted, Operands::broadcast, Operands::shared}) {
      const Restaging again(node, operands);
      EXPECT_TRUE(Reference({again.result}).has_right_gradients())
          << ggml_op_desc(node) << " " << node->name << ", operands " << static_cast<int>(operands);
    }
  }
}

const bool families_added = [] {
  for (const OpFamily& family : op_families()) {
    add_test("LiftedValues", family.name, [&family] { expect_values_of_ggml(family); });
    // Its nodes, once in f32, are those of other families.
    if (family.name == std::string_view("quantized types")) continue;
    add_test("LiftedGradients", family.name, [&family] { expect_right_gradients(family); });
  }
  return true;
}();

TEST(EveryRule, HasACaseForItsValueAndItsGradient) {
  std::set<std::string_view> valued;
  std::set<std::string_view> differentiated = without_gradient;
  for (const OpFamily& family : op_families()) {
    Scene scene;
    family.build(scene);
    for (const ggml_tensor* node : nodes_of(scene)) valued.insert(ggml_op_desc(node));
    for (auto* node : differentiable_nodes(scene)) differentiated.insert(ggml_op_desc(node));
  }
  std::set<std::string_view> listed;
  for (int op = 0; op < GGML_OP_COUNT; ++op) listed.insert(ggml_op_name(static_cast<ggml_op>(op)));
  for (int op = 0; op < GGML_UNARY_OP_COUNT; ++op)
    listed.insert(ggml_unary_op_name(static_cast<ggml_unary_op>(op)));
  for (int op = 0; op < GGML_GLU_OP_COUNT; ++op)
    listed.insert(ggml_glu_op_name(static_cast<ggml_glu_op>(op)));
  // The family of the newest ops needs them all, and releases before 1.0 have only some.
  for (const char* newer : {"COL2IM_1D", "DSV4_HC_COMB", "DSV4_HC_POST", "DSV4_HC_PRE",
                            "LIGHTNING_INDEXER", "SWIGLU_CLAMP", "TOP_K_MASK"}) {
    if (!listed.contains("SIGMOID_BACK")) listed.erase(newer);
  }
  for (const std::string_view op : lift::ops_with_rules()) {
    if (!listed.contains(op)) continue;
    EXPECT_TRUE(valued.contains(op) && differentiated.contains(op))
        << op << " needs a case in tests/inspect/op_families.cpp";
  }
}

TEST(EveryRule, RoundsValuesJustBelowAHalfDownInF32) {
  Scene s;
  ggml_tensor* x = s.listed({4}, f32, {0.49999997, -0.49999997, 8388609, -2.5});
  ggml_tensor* y = ggml_round(s, x);
  const auto rounding = [&](Trace&, Tensor leaf) {
    return lift::Graph({&y, 1}).lift(Builder::of(leaf), [&](int) { return leaf; }).results;
  };
  Program program(rounding, Device::open(Device::names().back()));
  EXPECT_EQ(program(lift::read_leaf(*x))[0].values(), (Values{0, 0, 8388609, -3}));
}

TEST(EveryRule, HasAFiniteGradientForARowOfZerosAndAWholeOneOnABound) {
  Scene s;
  ggml_tensor* zeros = parameter(s, {3}, 0);
  const Values whole = Reference({ggml_cont(s, zeros)}).gradients()[0];
  EXPECT_EQ(Reference({ggml_l2_norm(s, zeros, 1)}).gradients()[0], whole);
  EXPECT_EQ(Reference({ggml_clamp(s, zeros, 0, 1)}).gradients()[0], whole);
}

}  // namespace
}  // namespace einloom::testing
