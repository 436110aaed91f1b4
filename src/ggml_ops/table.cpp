#include "ggml_ops/table.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace einloom::ggml_ops {
namespace {

using Form = Parameter::Form;
using Choice = Parameter::Choice;
using Parameters = std::vector<Parameter>;

constexpr Choice flags[] = {{0, "no"}, {1, "yes"}};
constexpr Choice sum_precisions[] = {{0, "default"}, {10, "f32"}, {15, "bf16"}, {20, "f16"}};
constexpr Choice source_precisions[] = {{0, "default"}, {10, "f32"}, {15, "bf16"},
                                        {20, "f16"},    {30, "q8"},  {40, "q4"}};
constexpr Choice hints[] = {{0, "none"}, {1, "hadamard"}};
constexpr Choice rope_modes[] = {
    {0, "normal"}, {2, "neox"}, {8, "mrope"}, {24, "vision"}, {40, "imrope"}};
constexpr Choice poolings[] = {{0, "max"}, {1, "avg"}};
constexpr Choice orders[] = {{0, "asc"}, {1, "desc"}};
constexpr Choice triangles[] = {{0, "upper_diag"}, {1, "upper"}, {2, "lower_diag"}, {3, "lower"}};
constexpr Choice scale_modes[] = {{0, "nearest"},
                                  {1, "bilinear"},
                                  {2, "bicubic"},
                                  {0x100, "nearest|align_corners"},
                                  {0x101, "bilinear|align_corners"},
                                  {0x102, "bicubic|align_corners"},
                                  {0x201, "bilinear|antialias"},
                                  {0x301, "bilinear|align_corners|antialias"}};

Parameter real(std::string_view name) { return {name, Form::real}; }
Parameter flag(std::string_view name) { return {name, Form::choice, flags}; }
Parameter one_of(std::string_view name, std::span<const Choice> choices) {
  return {name, Form::choice, choices};
}

template <class Part>
Part since(Version version, Part part) {
  part.since = version;
  return part;
}

Source places(Indexing indexing) { return {.types = {"i32"}, .indexing = indexing}; }

std::vector<Op> described_ops() {
  using enum Kind;
  using enum Cut;

  const Source x;
  const Source f32{{"f32"}}, f16{{"f16"}}, i32{{"i32"}}, floats{{"f32", "f16"}};
  const Source shape{.access = Source::Access::shape_only};
  const Source moment{{"f32"}, Source::Access::overwritten};
  constexpr int result = Indexing::result;
  constexpr Version skips_ids = {0, 26};

  const Parameter unused("", Form::unused), unary("UNARY", Form::function),
      glu("GLU", Form::function);
  const Parameter swapped = flag("swapped"), eps = real("eps");
  const Parameter precision = one_of("precision", sum_precisions);
  const Parameter source_precision = since({0, 21}, one_of("source_precision", source_precisions));
  const Parameters placing = {"nb1", "nb2", "nb3", "offset", flag("inplace")};
  const Parameters sliding_2d = {"s0", "s1", "p0", "p1", "d0", "d1"};
  const Parameters unfolding = {"s0", "s1", "p0", "p1", "d0", "d1", flag("is_2D")};
  const Parameters pooling_2d = {one_of("op", poolings), "k0", "k1", "s0", "s1", "p0", "p1"};
  const Parameters rotation = {unused,
                               "n_dims",
                               one_of("mode", rope_modes),
                               since({0, 26}, flag("no_truncate")),
                               "n_ctx_orig",
                               real("freq_base"),
                               real("freq_scale"),
                               real("ext_factor"),
                               real("attn_factor"),
                               real("beta_fast"),
                               real("beta_slow"),
                               "section0",
                               "section1",
                               "section2",
                               "section3",
                               since({0, 20}, Parameter("n_offs"))};

  // clang-format off
  return {
      {"NONE",      view, whole, {}, {}},
      {"VIEW",      view, whole, {x}, {"offset"}},
      {"RESHAPE",   view, whole, {x}, {}},
      {"PERMUTE",   view, whole, {x}, {"axis0", "axis1", "axis2", "axis3"}},
      {"TRANSPOSE", view, whole, {x}, {}},
      {"SLEEP",     view, whole, {x}, {"us"}},

      {"MAP_CUSTOM1",     custom,  whole, {}, {}},
      {"MAP_CUSTOM2",     custom,  whole, {}, {}},
      {"MAP_CUSTOM3",     custom,  whole, {}, {}},
      {"CUSTOM",          custom,  whole, {}, {}},
      {"FLASH_ATTN_BACK", retired, whole, {}, {}},

      {"DUP",      copy, copied_rows,  {x}, {}},
      {"CONT",     copy, copied_rows,  {x}, {}},
      {"CPY",      copy, copied_rows,  {x, shape}, {}},
      {"SET_ROWS", copy, written_rows, {x, {{"i32", "i64"}, {}, Indexing{result, 1}}, x}, {}},

      {"IM2COL",    patches, channels, {shape, x}, unfolding},
      {"IM2COL_3D", patches, whole,    {shape, f32},
       {"s0", "s1", "s2", "p0", "p1", "p2", "d0", "d1", "d2", "IC"}},

      {"GET_ROWS",       movement, read_rows, {x, places({0, 1})}, {}},
      {"REPEAT",         movement, whole, {x, shape}, {}},
      {"CONCAT",         movement, whole, {x, x}, {"dim"}},
      {"SET",            movement, whole, {x, x}, placing},
      {"DIAG",           movement, whole, {x}, {}},
      {"DIAG_MASK_INF",  movement, whole, {x}, {"n_past"}},
      {"DIAG_MASK_ZERO", movement, whole, {x}, {"n_past"}},
      {"TRI",            movement, whole, {x}, {one_of("type", triangles)}},
      {"FILL",           movement, whole, {shape}, {real("c")}},
      {"PAD",            movement, whole, {x},
       {"lp0", "rp0", "lp1", "rp1", "lp2", "rp2", "lp3", "rp3", flag("circular")}},
      {"PAD_REFLECT_1D", movement, whole, {x}, {"p0", "p1"}},
      {"ROLL",           movement, whole, {x}, {"shift0", "shift1", "shift2", "shift3"}},
      {"WIN_PART",       movement, whole, {f32}, {"npx", "npy", "w"}},
      {"WIN_UNPART",     movement, whole, {f32}, {"w"}},
      {"GET_REL_POS",    movement, whole, {x}, {}},
      {"TOP_K_MASK",     movement, whole, {floats, i32, f32, i32, i32}, {}},

      {"ARGMAX",  sort, whole, {x}, {}},
      {"ARGSORT", sort, whole, {x}, {one_of("order", orders)}},
      {"TOP_K",   sort, whole, {x}, {}},

      {"ADD",        arithmetic, elementwise,  {x, x}, {}},
      {"ADD1",       arithmetic, whole, {x, x}, {}},
      {"ADD_ID",     arithmetic, whole, {x, x, places({1, 1, skips_ids})}, {}},
      {"ACC",        arithmetic, whole, {x, x}, placing},
      {"SUB",        arithmetic, elementwise,  {x, x}, {}},
      {"MUL",        arithmetic, elementwise,  {x, x}, {}},
      {"DIV",        arithmetic, elementwise,  {x, x}, {}},
      {"SCALE",      arithmetic, elementwise,  {x}, {real("s"), real("b")}},
      {"SQR",        arithmetic, elementwise,  {x}, {}},
      {"SQRT",       arithmetic, elementwise,  {x}, {}},
      {"LOG",        arithmetic, elementwise,  {x}, {}},
      {"SIN",        arithmetic, elementwise,  {x}, {}},
      {"COS",        arithmetic, elementwise,  {x}, {}},
      {"CLAMP",      arithmetic, elementwise,  {x}, {real("min"), real("max")}},
      {"LEAKY_RELU", arithmetic, elementwise,  {x}, {real("negative_slope")}},
      {"ARANGE",     arithmetic, whole, {}, {real("start"), real("stop"), real("step")}},

      {"ABS",         arithmetic, elementwise, {x}, {unary}},
      {"NEG",         arithmetic, elementwise, {x}, {unary}},
      {"TANH",        arithmetic, elementwise, {x}, {unary}},
      {"ELU",         arithmetic, elementwise, {x}, {unary}},
      {"RELU",        arithmetic, elementwise, {x}, {unary}},
      {"SIGMOID",     arithmetic, elementwise, {x}, {unary}},
      {"GELU",        tabulated,  elementwise, {x}, {unary}},
      {"GELU_QUICK",  tabulated,  elementwise, {x}, {unary}},
      {"GELU_ERF",    arithmetic, elementwise, {x}, {unary}},
      {"SILU",        arithmetic, elementwise, {x}, {unary}},
      {"HARDSWISH",   arithmetic, elementwise, {x}, {unary}},
      {"HARDSIGMOID", arithmetic, elementwise, {x}, {unary}},
      {"EXP",         arithmetic, elementwise, {x}, {unary}},
      {"EXPM1",       arithmetic, elementwise, {x}, {unary}},
      {"SOFTPLUS",    arithmetic, elementwise, {x}, {unary}},
      {"XIELU",       arithmetic, elementwise, {x}, {unary, real("alpha_n"), real("alpha_p"), real("beta"), eps}},
      {"SGN",         stepped,    elementwise, {x}, {unary}},
      {"STEP",        stepped,    elementwise, {x}, {unary}},
      {"FLOOR",       stepped,    elementwise, {x}, {unary}},
      {"CEIL",        stepped,    elementwise, {x}, {unary}},
      {"ROUND",       stepped,    elementwise, {x}, {unary}},
      {"TRUNC",       stepped,    elementwise, {x}, {unary}},

      {"REGLU",        arithmetic, elementwise, {x, x}, {glu, swapped}},
      {"GEGLU",        tabulated,  elementwise, {x, x}, {glu, swapped}},
      {"GEGLU_QUICK",  tabulated,  elementwise, {x, x}, {glu, swapped}},
      {"GEGLU_ERF",    arithmetic, elementwise, {x, x}, {glu, swapped}},
      {"SWIGLU",       arithmetic, elementwise, {x, x}, {glu, swapped}},
      {"SWIGLU_OAI",   arithmetic, elementwise, {x, x}, {glu, swapped, real("alpha"), real("limit")}},
      {"SWIGLU_CLAMP", arithmetic, elementwise, {x, x}, {glu, swapped, unused, real("limit")}},

      {"SUM",         arithmetic,  whole, {x}, {}},
      {"SUM_ROWS",    arithmetic,  rows,  {x}, {}},
      {"MEAN",        arithmetic,  rows,  {x}, {}},
      {"CUMSUM",      running_sum, rows,  {x}, {}},
      {"COUNT_EQUAL", arithmetic,  whole, {x, x}, {}},
      {"NORM",        arithmetic,  rows,  {x}, {eps}},
      {"RMS_NORM",    arithmetic,  rows,  {x}, {eps}},
      {"L2_NORM",     arithmetic,  rows,  {x}, {eps}},
      {"GROUP_NORM",  arithmetic,  whole, {x}, {"n_groups", eps}},
      {"SOFT_MAX",    arithmetic,  rows,  {x, floats, f32}, {real("scale"), real("max_bias")}},

      {"ROPE",               angles, rows,  {x, x, x}, rotation},
      {"ROPE_BACK",          angles, rows,  {x, x, x}, rotation},
      {"TIMESTEP_EMBEDDING", angles, whole, {x}, {"dim", "max_period"}},
      {"ADD_REL_POS",    arithmetic, whole, {f32, f32, f32}, {flag("inplace")}},

      {"MUL_MAT",    product, tiles, {x, x}, {precision, one_of("hint", hints), unused, source_precision}},
      {"MUL_MAT_ID", product, experts, {x, x, places({0, 2, skips_ids})},
       {since({0, 21}, precision), unused, unused, source_precision}},
      {"OUT_PROD",          plain_product, whole,  {x, x}, {}},
      {"LIGHTNING_INDEXER", scores,        tokens, {f32, x, f32, f16}, {}},
      {"FLASH_ATTN_EXT",    attention,     heads,
       {x, x, x, f16, f32, since({0, 26}, places({1, 1, Version(), std::numeric_limits<std::int32_t>::min()}))},
       {real("scale"), real("max_bias"), real("logit_softcap"), precision, since({0, 21}, Parameter("n_kv_max"))}},

      {"CONV_2D",           convolution,   whole, {x, x}, sliding_2d},
      {"CONV_2D_DW",        plain_product, whole, {x, x}, sliding_2d},
      {"CONV_3D",           convolution,   whole, {floats, f32},
       {"s0", "s1", "s2", "p0", "p1", "p2", "d0", "d1", "d2", "n_channels", "n_batch", "n_channels_out"}},
      {"CONV_TRANSPOSE_1D", convolution,   whole, {x, x}, {"s0", "p0", "d0"}},
      {"CONV_TRANSPOSE_2D", convolution,   whole, {x, x}, {"stride"}},
      {"COL2IM_1D",         arithmetic,    whole, {x}, {"s0", "oc", "p0"}},
      {"POOL_1D",           arithmetic,    whole, {x}, {one_of("op", poolings), "k0", "s0", "p0"}},
      {"POOL_2D",           arithmetic,    whole, {x}, pooling_2d},
      {"UPSCALE",           resampling,    whole, {x}, {one_of("mode", scale_modes)}},

      {"SSM_CONV",          arithmetic, whole, {f32, f32}, {}},
      {"SSM_SCAN",          recurrence, states, {f32, f32, f32, f32, f32, f32, places({0, 3})},
       {since({0, 17}, Parameter("K"))}},
      {"RWKV_WKV6",         recurrence, states, {f32, f32, f32, f32, f32, f32}, {}},
      {"RWKV_WKV7",         recurrence, states, {f32, f32, f32, f32, f32, f32, f32}, {}},
      {"GATED_LINEAR_ATTN", recurrence, states, {f32, f32, f32, f32, f32}, {real("scale")}},
      {"GATED_DELTA_NET",   recurrence, states, {f32, f32, f32, f32, f32, f32}, {since({0, 13}, Parameter("K"))}},
      {"SOLVE_TRI",         arithmetic, whole, {f32, f32}, {}},

      {"DSV4_HC_COMB", arithmetic, whole, {f32, f32, f32}, {eps, "n_iter"}},
      {"DSV4_HC_PRE",  arithmetic, whole, {f32, f32}, {real("scale"), flag("gated")}},
      {"DSV4_HC_POST", arithmetic, whole, {f32, f32, f32, f32}, {}},

      {"REPEAT_BACK",             arithmetic, whole, {x}, {}},
      {"GET_ROWS_BACK",           arithmetic, whole, {x, places({result, 1})}, {}},
      {"SILU_BACK",               arithmetic, elementwise,  {floats, floats}, {}},
      {"SIGMOID_BACK",            arithmetic, elementwise,  {floats, floats}, {}},
      {"RMS_NORM_BACK",           arithmetic, rows,  {f32, f32}, {eps}},
      {"SOFT_MAX_BACK",           arithmetic, rows,  {f32, f32}, {real("scale"), real("max_bias")}},
      {"IM2COL_BACK",             arithmetic, whole, {x, shape}, unfolding},
      {"POOL_2D_BACK",            arithmetic, whole, {x, x}, pooling_2d},
      {"CROSS_ENTROPY_LOSS",      arithmetic, whole, {x, x}, {}},
      {"CROSS_ENTROPY_LOSS_BACK", arithmetic, whole, {f32, f32, f32}, {}},
      {"OPT_STEP_ADAMW",          arithmetic, whole, {f32, f32, moment, moment, f32}, {}},
      {"OPT_STEP_SGD",            arithmetic, whole, {f32, f32, f32}, {}},
  };
  // clang-format on
}

}  // namespace

std::string_view Op::family() const {
  return !parameters.empty() && parameters[0].form == Form::function ? parameters[0].name : name;
}

std::optional<int> Op::word_of(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? std::nullopt : std::optional<int>(found - parameters.begin());
}

std::optional<int> Op::index_source() const {
  const auto found =
      std::ranges::find_if(sources, [](const Source& one) { return one.indexing.has_value(); });
  return found == sources.end() ? std::nullopt : std::optional<int>(found - sources.begin());
}

std::span<const Op> all_ops() {
  static const std::vector<Op> ops = described_ops();
  return ops;
}

const Op* find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Op*> rows;
    for (const Op& op : all_ops()) rows.emplace(op.name, &op);
    return rows;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

bool has_kind(std::string_view op, Kind kind) {
  const Op* row = find_op(op);
  return row != nullptr && row->kind == kind;
}

bool ignores_values(std::string_view op, std::size_t source) {
  const Op* row = find_op(op);
  return row != nullptr && source < row->sources.size() &&
         row->sources[source].access == Source::Access::shape_only;
}

std::vector<int> overwritten_sources(std::string_view op) {
  std::vector<int> overwritten;
  const Op* row = find_op(op);
  for (int i = 0; row != nullptr && i < std::ssize(row->sources); ++i) {
    if (row->sources[i].access == Source::Access::overwritten) overwritten.push_back(i);
  }
  return overwritten;
}

}  // namespace einloom::ggml_ops
