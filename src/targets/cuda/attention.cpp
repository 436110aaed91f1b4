// Attention by kernels/attention.cuh, for all that cuDNN leaves.
#include "targets/cuda/attention.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// The sums of a wider head would not fit the registers.
constexpr std::int64_t widest_head = 128;

/// One of the kernels of `Attention`.
class AttentionWriter {
 public:
  AttentionWriter(Launches& launches, const AttentionTensors& t, const DnnShare& dnn)
      : launches_(launches),
        t_(t),
        dnn_(dnn),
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
    if (dnn_.is_done) out_.line("if (*{}) return;", out_.read(*dnn_.is_done));
    out_.line("constexpr AttentionSizes sizes = {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};",
              tile_, t_.q.shape[1], t_.k.shape[1], t_.q.shape[2], t_.k.shape[2], key_width_,
              value_width_, t_.options.causal, t_.has_bias(), t_.options.has_first_keys,
              launches_.precision() != ComputePrecision::f32);
    std::vector<std::string> members;
    for (const plan::View& input : t_.inputs.first(3))
      members.push_back(heads(out_.read(input), input, false));
    members.push_back(out_.read(t_.offset));
    members.push_back(t_.has_bias() ? heads(out_.read(t_.inputs[4]), t_.inputs[4], true) : "{}");
    if (t_.options.has_first_keys) {
      const plan::View& first = t_.inputs[t_.slots.first_keys];
      members.push_back(
          fmt::format("{{{}, {}, 0, {}}}", out_.read(first), first.strides[0], first.strides[1]));
    } else {
      members.emplace_back("{}");
    }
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
                fmt::format("attention {} {}{}", function, to_text(t_.q.shape),
                            dnn_.is_done        ? " unless packed"
                            : dnn_.has_declined ? ", which cuDNN declines"
                                                : ""));
  }

 private:
  static std::string heads(const std::string& pointer, const plan::View& view, bool heads_first) {
    return fmt::format("{{{}, {}, {}, {}}}", pointer, view.strides[0],
                       view.strides[heads_first ? 1 : 2], view.strides[heads_first ? 2 : 1]);
  }

  Launches& launches_;
  const AttentionTensors& t_;
  const DnnShare& dnn_;
  KernelWriter out_;
  std::int64_t key_width_, value_width_;
  int tile_;
  std::vector<std::string> arguments_;
};

void add_gradient(Launches& launches, const plan::Call& call, const DnnShare& dnn) {
  const AttentionTensors t(call);
  const plan::View& d_out = call.inputs[2];
  Shape shape = t.logsumexp.shape;
  shape.push_back(3);
  const plan::View statistics = launches.temporary(DType::f32, shape);

  AttentionWriter summary(launches, t, dnn);
  summary.read(t.out);
  summary.read(t.logsumexp, /*heads_first=*/true);
  summary.read(d_out);
  summary.write(statistics, /*heads_first=*/true);
  summary.launch("summarize", t.q, t.has_bias() ? 2 : 0, 0);

  for (const bool by_keys : {true, false}) {
    AttentionWriter gradient(launches, t, dnn);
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
  ir::Attention options = node.get<ir::Attention>();
  options.has_first_keys = false;
  if (!options.is_plain()) return false;
  const auto inputs = std::span(node.inputs).subspan(node.op == ir::Op::attention ? 0 : 3);
  return std::ranges::all_of(inputs.first(3), [&](ir::Value input) {
    const Type& type = graph.type(input);
    return type.elements() > 0 && type.shape[1] < (1 << 30) && type.shape[3] <= widest_head;
  });
}

void add_attention(Launches& launches, const plan::Call& call) {
  const DnnShare dnn = add_dnn_attention(launches, call);
  if (dnn.is_all) return;
  const AttentionTensors t(call);
  if (t.is_gradient) return add_gradient(launches, call, dnn);
  AttentionWriter forward(launches, t, dnn);
  forward.write(t.out);
  forward.write(t.logsumexp, /*heads_first=*/true);
  forward.launch("forward", t.q, 2, 1);
}

}  // namespace einloom::cuda
