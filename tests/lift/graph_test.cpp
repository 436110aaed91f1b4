// Views, writes, keys, names and what cannot be lifted.
#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "ir/text.h"
#include "lifted.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using ir::Op;

std::string key_of(ggml_tensor* result) { return lift::Graph({&result, 1}).key(); }

ir::Graph trace_of(ggml_tensor* result, bool training = true) {
  const lift::Graph graph({&result, 1});
  const auto function = [&](Trace& t) {
    const Group group = t.group("model");
    const auto source = [&](int index) {
      const Type type = lift::stored_type(*graph.leaves()[index].tensor).type;
      return t.state(std::to_string(index), type.shape, type.dtype);
    };
    return graph.lift(Builder::of(t.full({}, 0)), source).results;
  };
  return traced(function, {}, training);
}

// Views and writes.

/// A seeded view of a vector. Unless `nested`, its rows may overlap.
ggml_tensor* random_view(Scene& s, std::uint64_t seed, bool nested) {
  std::uint64_t drawn = 0;
  const auto below = [&](std::int64_t limit) -> std::int64_t {
    return random_bits(seed, drawn++) % limit;
  };
  std::int64_t ne[4];
  std::int64_t strides[4];
  std::int64_t extent = 1;
  for (int i = 0; i < 4; ++i) {
    ne[i] = 1 + below(3);
    strides[i] = nested ? extent + below(2) * below(4) : below(5);
    extent += strides[i] * (ne[i] - 1);
  }
  extent = std::max(extent, ne[0] * ne[1] * ne[2] * ne[3]);  // as ggml asks of any view
  const std::int64_t offset = below(2) * below(9);
  ggml_tensor* view = ggml_view_1d(s, parameter(s, {offset + extent + below(2) * below(9)}), 1,
                                   offset * sizeof(float));
  const std::int64_t turn = below(4);
  for (int i = 0; i < 4; ++i) {
    view->ne[(i + turn) % 4] = ne[i];
    view->nb[(i + turn) % 4] = strides[i] * sizeof(float);
  }
  return view;
}

TEST(Views, ReadAnyStridesAndGatherOnlyWhereRowsOverlap) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Scene s;
    const bool nested = seed % 3 != 0;
    ggml_tensor* view = random_view(s, seed, nested);
    const Reference lifted({view});
    ASSERT_EQ(lifted.values()[0], values_of(view)) << seed;
    ASSERT_TRUE(lifted.has_right_gradients()) << seed;
    ASSERT_TRUE(!nested || lifted.count(Op::gather) == 0) << seed;
  }
}

TEST(Views, TakeWritesAtAnyStridesAndScatterOnlyWhereRowsOverlap) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Scene s;
    const bool nested = seed % 3 != 0;
    ggml_tensor* view = random_view(s, seed, nested);
    s.add(ggml_cpy(s, parameter(s, {ggml_nelements(view)}), view));
    ggml_tensor* result = ggml_sqr(s, view->view_src);
    const Reference lifted({result}, s.graph());
    ASSERT_TRUE(lifted.has_right_gradients());
    ASSERT_TRUE(!nested || lifted.count(Op::scatter) + lifted.count(Op::gather) == 0);
    expect_as_in_ggml(s, result);
  }
}

TEST(Views, OfAFusedProjectionAreOneSlice) {
  Scene s;
  ggml_tensor* fused = s.reals({24, 5});
  const Reference keys({ggml_view_3d(s, fused, 4, 2, 5, 16, fused->nb[1], 32)});
  EXPECT_EQ(keys.count(Op::slice), 1);
  EXPECT_EQ(keys.count(Op::pad), 0);
}

TEST(Views, OfQuantizedTensorsCountInBlocks) {
  Scene s;
  ggml_tensor* blocks = s.reals({96, 4, 2}, GGML_TYPE_Q8_0);
  ggml_tensor* view = ggml_view_3d(s, blocks, 64, 2, 2, 2 * blocks->nb[1], blocks->nb[2],
                                   blocks->nb[1] + blocks->nb[0]);
  view = ggml_permute(s, view, 0, 2, 1, 3);
  EXPECT_EQ(Reference({view}).values()[0], values_of(view));
  expect_as_in_ggml(s, ggml_cont(s, view), 0);
}

TEST(Writes, AreSeenByLaterNodesAndNotByEarlierOnes) {
  Scene s;
  ggml_tensor* x = ggml_scale(s, parameter(s, {4, 3}), 2);
  ggml_tensor* before = s.add(ggml_sqr(s, x));
  s.add(ggml_tanh_inplace(s, ggml_view_1d(s, x, 4, x->nb[1])));
  ggml_tensor* result = ggml_add(s, before, ggml_sqr(s, x));
  EXPECT_TRUE(Reference({result}, s.graph()).has_right_gradients());
  expect_as_in_ggml(s, result);
}

TEST(Writes, ToCachesAreRoundedAndLast) {
  Scene s;
  ggml_tensor* keys = s.reals({8, 6}, f16);
  ggml_tensor* values = s.reals({6, 8}, f16);
  ggml_tensor* fresh = s.reals({8, 2});
  s.add(ggml_set_rows(s, keys, fresh, s.listed({2}, GGML_TYPE_I64, {3, 4})));
  s.add(ggml_cpy(s, ggml_transpose(s, fresh), ggml_view_2d(s, values, 2, 8, values->nb[1], 6)));
  ggml_tensor* seen = ggml_cast(s, ggml_view_2d(s, keys, 8, 5, keys->nb[1], 0), f32);
  expect_as_in_ggml(s, seen, 0);
}

TEST(Writes, OfAnOptimizerIncludeItsMoments) {
  Scene s;
  ggml_tensor* settings = s.listed({7}, f32, {0.1, 0.9, 0.99, 1e-8, 0.2, 3, 20});
  ggml_tensor* step = ggml_opt_step_adamw(s, parameter(s, {5}), s.reals({5}), s.reals({5}),
                                          s.positives({5}), settings);
  EXPECT_EQ(Reference({step}).values().size(), 4);
  expect_as_in_ggml(s, step);
}

TEST(Writes, RoundValuesButNotGradients) {
  Scene s;
  ggml_tensor* x = parameter(s, {16});
  const auto tiny = [&](ggml_tensor* y) { return Reference({ggml_scale(s, y, 1e-9F)}); };
  const Reference halved = tiny(ggml_cast(s, ggml_cast(s, x, f16), f32));
  EXPECT_NE(halved.values(), tiny(x).values());
  EXPECT_EQ(halved.gradients(), tiny(x).gradients());
}

TEST(Leaves, SayWhetherTheyAreReadAndWritten) {
  Scene s;
  ggml_tensor* copy = ggml_cpy(s, parameter(s, {4}), s.reals({4}));
  ggml_tensor* result = ggml_cpy(s, copy, ggml_view_1d(s, s.reals({9}), 4, 0));
  const lift::Graph graph({&result, 1});
  std::string uses;
  for (const lift::Leaf& leaf : graph.leaves()) {
    uses += fmt::format("{:d}{:d}{:d} ", leaf.is_parameter, leaf.is_read, leaf.is_written);
  }
  EXPECT_EQ(uses, "110 001 011 ");
}

TEST(Leaves, MayBeEmpty) {
  Scene s;
  ggml_tensor* nothing = ggml_view_2d(s, s.reals({4, 3}), 4, 0, 16, 0);
  expect_as_in_ggml(s, ggml_concat(s, ggml_sqr(s, nothing), s.reals({4, 2}), 1));
}

// Structure.

TEST(Key, IgnoresAddressesNamesAndData) {
  Scene s;
  const auto build = [&](const char* name) {
    return ggml_set_name(ggml_mul_mat(s, parameter(s, {4, 3}), s.reals({4, 2})), name);
  };
  ggml_tensor* second = s.add(build("second"));
  EXPECT_EQ(key_of(build("first")), key_of(second));
  EXPECT_EQ(lift::Graph({&second, 1}, {.order = s.graph()}).key(), key_of(second));
}

TEST(Key, TellsApartWhatLiftsDifferently) {
  Scene s;
  ggml_tensor* x = s.reals({4, 4});
  std::vector<std::string> keys;
  for (ggml_tensor* result :
       {ggml_add(s, x, x), ggml_add(s, x, s.reals({4, 4})), ggml_add(s, x, parameter(s, {4, 4})),
        ggml_add(s, x, s.reals({4})), ggml_add(s, x, s.reals({4, 4}, f16)), ggml_mul(s, x, x),
        ggml_add_inplace(s, x, x), ggml_scale(s, x, 2), ggml_scale(s, x, 3), ggml_relu(s, x),
        ggml_tanh(s, x), ggml_view_2d(s, x, 2, 2, 16, 0), ggml_view_2d(s, x, 2, 2, 32, 0),
        ggml_view_2d(s, x, 2, 2, 16, 4)}) {
    EXPECT_EQ(std::ranges::count(keys, key_of(result)), 0) << keys.size();
    keys.push_back(key_of(result));
  }
}

TEST(Structure, HasNoLimitOnDepth) {
  constexpr int depth = 50000;
  Scene s;
  ggml_tensor* x = s.listed({1}, f32, {0});
  ggml_tensor* one = s.listed({1}, f32, {1});
  for (int i = 0; i < depth; ++i) x = ggml_add(s, x, one);
  EXPECT_EQ(Reference({x}).values()[0], Values{depth});
}

TEST(Structure, LeavesOutBranchesThatWereNotSelected) {
  Scene s;
  ggml_tensor* x = s.reals({4});
  ggml_tensor* branches[] = {ggml_neg_inplace(s, x), ggml_sqr(s, x)};
  expect_as_in_ggml(s, ggml_add(s, x, ggml_build_forward_select(s.graph(), branches, 2, 1)));
}

TEST(Origins, HaveTheOpenGroupsAndTheTensorsName) {
  Scene s;
  ggml_tensor* normed = ggml_set_name(ggml_rms_norm(s, s.reals({4}), 0), "attn_norm-3");
  const std::string text = ir::to_text(trace_of(ggml_silu(s, normed)));
  for (const char* part : {"graph_test.cpp:", "(model.attn_norm-3)", "after attn_norm-3)"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << "\n" << text;
  }
}

// What is in the way.

TEST(Blockers, AreAllInOneMessage) {
  Scene s;
  const auto nothing = [](ggml_tensor*, const ggml_tensor*, int, int, void*) {};
  ggml_tensor* x = ggml_set_name(ggml_floor(s, parameter(s, {32, 4, 4})), "steps");
  x = ggml_set_name(ggml_map_custom1(s, x, nothing, 1, nullptr), "mine");
  x = ggml_set_name(ggml_win_part(s, x, 2), "windows");
  x->op_params[9] = 1;
  x = ggml_cast(s, ggml_set_name(ggml_cast(s, x, GGML_TYPE_Q8_0), "packed"), f32);
  x = ggml_add(s, x, ggml_set_name(ggml_new_tensor_1d(s, GGML_TYPE_F64, 1), "wide"));
  EXPECT_TRUE(fails_with(
      [&] { trace_of(x); },
      {"graph_test.cpp:", "5 of the ggml graph's tensors",
       "FLOOR \"steps\", f32[1 4 4 32]: it has no gradient", "MAP_CUSTOM1 \"mine\"",
       "WIN_PART \"windows\"", "op_params[9]", "CPY \"packed\", q8_0", "leaf \"wide\", f64"}));
}

TEST(Blockers, IncludeAnOpWithoutGradientOnlyIfAParameterHasNoOtherPath) {
  Scene s;
  ggml_tensor* w = parameter(s, {4, 2});
  ggml_tensor* picks = ggml_set_name(ggml_argmax(s, ggml_clamp(s, ggml_sqr(s, w), 0, 1)), "picks");
  ggml_tensor* picked = ggml_get_rows(s, parameter(s, {4, 4}), picks);
  EXPECT_TRUE(fails_with([&] { trace_of(picked); }, {"1 of", "ARGMAX \"picks\""}));
  EXPECT_NO_THROW(trace_of(picked, /*training=*/false));
  EXPECT_NO_THROW(trace_of(ggml_mul(s, picked, w)));
}

TEST(Blockers, IncludeViewsThatLeaveTheirTensorOrChangeItsType) {
  Scene s;
  ggml_tensor* x = s.reals({4, 4});
  ggml_tensor* beyond = ggml_set_name(ggml_view_2d(s, x, 4, 2, 16, 0), "beyond");
  beyond->nb[1] = 64;  // which newer constructors refuse
  ggml_tensor* ragged = ggml_set_name(ggml_view_2d(s, x, 4, 2, 18, 0), "ragged");
  ggml_tensor* bits = ggml_set_name(ggml_view_2d(s, x, 4, 2, 16, 0), "bits");
  bits->type = i32;
  ggml_tensor* result = ggml_add(s, ggml_add(s, beyond, ragged), ggml_cast(s, bits, f32));
  EXPECT_TRUE(fails_with([&] { trace_of(result); },
                         {"3 of", "\"beyond\"", "0 to 19 of a tensor that has 16", "\"ragged\"",
                          "whole elements", "\"bits\""}));
}

}  // namespace
}  // namespace einloom::testing
