// Attention: by cuDNN in bf16 where it can, and else by kernels/attention.cuh. The two agree on the
// logsumexp, so either may do the gradient of the other's result.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// The sums of a wider head would not fit the registers.
constexpr std::int64_t widest_head = 128;

/// The operands of a call in either direction.
struct Tensors {
  explicit Tensors(const plan::Call& call)
      : is_gradient(call.op == ir::Op::attention_gradient),
        options(std::get<ir::Attention>(call.attributes)),
        inputs(std::span(call.inputs).subspan(is_gradient ? 3 : 0)),
        q(inputs[0]),
        k(inputs[1]),
        v(inputs[2]),
        offset(inputs[3]),
        out(is_gradient ? call.inputs[0] : call.results[0]),
        logsumexp(is_gradient ? call.inputs[1] : call.results[1]) {}

  bool has_bias() const { return inputs.size() > 4; }

  bool is_gradient;
  const ir::Attention& options;
  std::span<const plan::View> inputs;
  const plan::View &q, &k, &v, &offset, &out, &logsumexp;
};

bool is_row_major(const plan::View& view) {
  return view.offset == 0 && plan::is_dense(view, plan::row_major_order(view.shape.size()));
}

/// Whether every row starts on a multiple of 16 bytes, and no two overlap.
bool suits_dnn(const plan::View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    if (view.shape[axis] > 1 && (view.strides[axis] < view.shape[3] || view.strides[axis] % 8 != 0))
      return false;
  }
  return view.offset % 8 == 0 && view.shape[3] % 8 == 0;
}

Strided heads_first(const plan::View& view) {
  Shape strides = view.strides;
  for (int axis = 2; axis >= 0; --axis) {
    if (view.shape[axis] == 1) strides[axis] = strides[axis + 1] * view.shape[axis + 1];
  }
  const plan::View turned = plan::permuted({{view.buffer, 0, strides}, view.shape}, {0, 2, 1, 3});
  return {turned.shape, turned.strides};
}

bool is_constant_zero(const Launches& launches, const plan::View& offset) {
  const plan::Buffer& buffer = launches.buffer(offset);
  return buffer.array && buffer.array->values()[offset.offset] == 0;
}

/// Adds the call as one launch of cuDNN, if that takes it.
bool add_by_dnn(Launches& launches, const plan::Call& call) {
  const Tensors t(call);
  if (launches.dtype(t.q) != DType::bf16 || t.has_bias() ||
      (t.options.causal && !is_constant_zero(launches, t.offset)) ||
      !std::ranges::all_of(t.inputs.first(3), suits_dnn) || !is_row_major(t.out) ||
      !is_row_major(t.logsumexp) || (t.is_gradient && !is_row_major(call.inputs[2]))) {
    return false;
  }
  FusedAttention attention{.gradient = t.is_gradient,
                           .causal = t.options.causal,
                           .scale = static_cast<float>(t.options.scale),
                           .q = heads_first(t.q),
                           .k = heads_first(t.k),
                           .v = heads_first(t.v),
                           .out = heads_first(t.out)};
  std::vector operands = {reading(t.q), reading(t.k), reading(t.v)};
  if (t.is_gradient) {
    attention.d_q = heads_first(call.results[0]);
    attention.d_k = heads_first(call.results[1]);
    attention.d_v = heads_first(call.results[2]);
    for (const plan::View& input : std::span(call.inputs).first(3))
      operands.push_back(reading(input));
  }
  for (const plan::View& result : call.results) operands.push_back(writing(result));
  Routine* routine = launches.gpu().routine(attention);
  if (routine == nullptr) return false;
  launches.add({.label = fmt::format("cuDNN {} {}", name_of(call.op), to_text(t.q.shape)),
                .routine = routine,
                .operands = std::move(operands),
                .uses_dnn = true});
  return true;
}

/// One of the kernels of `Attention`.
class AttentionWriter {
 public:
  AttentionWriter(Launches& launches, const Tensors& t)
      : launches_(launches),
        t_(t),
        out_(launches, "attention.cuh"),
        key_width_(t.k.shape[3]),
        value_width_(t.v.shape[3]),
        tile_(std::max(t.q.shape[1], t.k.shape[1]) > 32 && std::max(key_width_, value_width_) <= 64
                  ? 64
                  : 32) {}

  // Each adds an argument, which is `[b t h ...]` unless the heads come first.
  void read(const plan::View& view, bool heads_first = false) {
    arguments_.push_back(heads(out_.read(view), view, heads_first));
  }
  void write(const plan::View& view, bool heads_first = false) {
    arguments_.push_back(heads(out_.write(view), view, heads_first));
  }

  /// With a block for each band of `banded`, and tiles for so many tensors of each width.
  void launch(const std::string& function, const plan::View& banded, int key_tiles,
              int value_tiles) {
    out_.line("constexpr AttentionSizes sizes = {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};", tile_,
              t_.q.shape[1], t_.k.shape[1], t_.q.shape[2], t_.k.shape[2], key_width_, value_width_,
              t_.options.causal, t_.has_bias(), launches_.precision() != ComputePrecision::f32);
    std::vector<std::string> members;
    for (const plan::View& input : t_.inputs.first(3))
      members.push_back(heads(out_.read(input), input, false));
    members.push_back(out_.read(t_.offset));
    members.push_back(t_.has_bias() ? heads(out_.read(t_.inputs[4]), t_.inputs[4], true) : "{}");
    out_.line("const Attention<sizes, {}> attention = {{{}, {}}};",
              memory_type(launches_.dtype(t_.q)), fmt::join(members, ", "),
              literal(t_.options.scale, DType::f32));
    out_.line("attention.{}({});", function, fmt::join(arguments_, ", "));

    const auto stride = [](std::int64_t width) { return round_up(width, 8) + 4; };
    const std::int64_t floats = tile_ * (key_tiles * stride(key_width_) +
                                         value_tiles * stride(value_width_) + stride(tile_));
    out_.launch({.name = "attention_" + function,
                 .blocks = banded.shape[0] * banded.shape[2] * divide_up(banded.shape[1], tile_),
                 .threads = 2 * tile_,
                 .shared_bytes = floats * sizeof(float)},
                fmt::format("attention {} {}", function, to_text(t_.q.shape)));
  }

 private:
  static std::string heads(const std::string& pointer, const plan::View& view, bool heads_first) {
    return fmt::format("{{{}, {}, {}, {}}}", pointer, view.strides[0],
                       view.strides[heads_first ? 1 : 2], view.strides[heads_first ? 2 : 1]);
  }

  Launches& launches_;
  const Tensors& t_;
  KernelWriter out_;
  std::int64_t key_width_, value_width_;
  int tile_;
  std::vector<std::string> arguments_;
};

void add_gradient(Launches& launches, const plan::Call& call) {
  const Tensors t(call);
  const plan::View& d_out = call.inputs[2];
  Shape shape = t.logsumexp.shape;
  shape.push_back(3);
  const plan::View statistics = launches.temporary(DType::f32, shape);

  AttentionWriter summary(launches, t);
  summary.read(t.out);
  summary.read(t.logsumexp, /*heads_first=*/true);
  summary.read(d_out);
  summary.write(statistics, /*heads_first=*/true);
  summary.launch("summarize", t.q, t.has_bias() ? 2 : 0, 0);

  for (const bool by_keys : {true, false}) {
    AttentionWriter gradient(launches, t);
    gradient.read(statistics, /*heads_first=*/true);
    gradient.read(d_out);
    const std::span results = call.results;
    for (const plan::View& result : by_keys ? results.subspan(1) : results.first(1))
      gradient.write(result);
    gradient.launch(by_keys ? "key_gradients" : "query_gradient", by_keys ? t.k : t.q, 2, 2);
  }
}

}  // namespace

bool supports_attention(const ir::Graph& graph, const ir::Node& node) {
  if (!node.get<ir::Attention>().is_plain()) return false;
  const auto inputs = std::span(node.inputs).subspan(node.op == ir::Op::attention ? 0 : 3);
  return std::ranges::all_of(inputs.first(3), [&](ir::Value input) {
    const Type& type = graph.type(input);
    return type.elements() > 0 && type.shape[1] < (1 << 30) && type.shape[3] <= widest_head;
  });
}

void add_attention(Launches& launches, const plan::Call& call) {
  if (add_by_dnn(launches, call)) return;
  const Tensors t(call);
  if (t.is_gradient) return add_gradient(launches, call);
  AttentionWriter forward(launches, t);
  forward.write(t.out);
  forward.write(t.logsumexp, /*heads_first=*/true);
  forward.launch("forward", t.q, 2, 1);
}

}  // namespace einloom::cuda
