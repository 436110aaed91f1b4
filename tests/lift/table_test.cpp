// The table of ops, against the ggml that is linked and against the rules.
#include "ggml_ops/table.h"

#include <ggml.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "ggml_ops/nodes.h"
#include "lift/lift.h"

namespace einloom::testing {
namespace {

using ggml_ops::Kind;

TEST(OpTable, HasARowForEachOpThatGgmlLists) {
  const auto expect_row = [](std::string_view name, std::string_view family) {
    const ggml_ops::Op* row = ggml_ops::find_op(name);
    ASSERT_NE(row, nullptr) << name << " needs a row in src/ggml_ops/table.cpp";
    EXPECT_EQ(row->family(), family);
  };
  for (int op = 0; op < GGML_OP_COUNT; ++op) {
    const char* name = ggml_op_name(static_cast<ggml_op>(op));
    if (op != GGML_OP_UNARY && op != GGML_OP_GLU) expect_row(name, name);
  }
  for (int op = 0; op < GGML_UNARY_OP_COUNT; ++op)
    expect_row(ggml_unary_op_name(static_cast<ggml_unary_op>(op)), "UNARY");
  for (int op = 0; op < GGML_GLU_OP_COUNT; ++op)
    expect_row(ggml_glu_op_name(static_cast<ggml_glu_op>(op)), "GLU");
}

TEST(OpTable, AgreesWithTheRulesAndTheRecorder) {
  for (const ggml_ops::Op& op : ggml_ops::all_ops()) {
    const capture::TensorRecord node{.op = std::string(op.family())};
    EXPECT_EQ(ggml_ops::find_op(op.name), &op) << op.name << " has two rows";
    EXPECT_EQ(op.kind == Kind::view, computes_nothing(node)) << op.name;
    EXPECT_EQ(op.kind == Kind::custom, is_custom(node)) << op.name;
    EXPECT_TRUE(op.kind <= Kind::retired || lift::has_rule(op.name)) << op.name;
  }
  for (const std::string_view op : lift::ops_with_rules())
    EXPECT_NE(ggml_ops::find_op(op), nullptr) << op;
}

TEST(OpTable, ReadsVersions) {
  using ggml_ops::parse_version, ggml_ops::Version;
  EXPECT_EQ(parse_version("0.12.0"), (Version{0, 12}));
  EXPECT_EQ(parse_version("1.0.0-dirty"), (Version{1, 0}));
  EXPECT_LT(parse_version("0.9.5"), parse_version("0.12.0"));
  for (const char* text : {"", "unknown", "7"}) EXPECT_EQ(parse_version(text), Version());
}

TEST(OpTable, NamesParametersByVersion) {
  const capture::TensorRecord product{.op = "MUL_MAT", .op_params = {10, 0, 0, 30}};
  EXPECT_EQ(ggml_ops::parameters_text(product, {1, 0}),
            "precision=f32 hint=none source_precision=q8");
  EXPECT_EQ(ggml_ops::parameters_text(product, {0, 12}), "precision=f32 hint=none op_params[3]=30");
  const capture::TensorRecord gate{.op = "GLU",
                                   .function = "SWIGLU_CLAMP",
                                   .op_params = {6, 1, 0, std::bit_cast<std::int32_t>(0.1F)}};
  EXPECT_EQ(ggml_ops::parameters_text(gate, {1, 0}), "swapped=yes limit=0.1");
}

}  // namespace
}  // namespace einloom::testing
