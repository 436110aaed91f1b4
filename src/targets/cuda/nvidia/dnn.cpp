#include "targets/cuda/nvidia/dnn.h"

#include <cudnn_frontend.h>
#include <einloom/error.h>

namespace einloom::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using Note = frontend::NumericalNote_t;
using Node = std::shared_ptr<frontend::graph::Tensor_attributes>;

constexpr std::int64_t largest_convolution_workspace = std::int64_t{1} << 30;

void check(frontend::error_t status) {
  if (status.is_bad()) throw Error("cuda: cuDNN failed: " + status.get_message());
}

/// False where cuDNN declines. Any other failure throws.
bool is_supported(const frontend::error_t& status) {
  using enum frontend::error_code_t;
  const bool declines = status.code == GRAPH_NOT_SUPPORTED ||
                        status.code == HEURISTIC_QUERY_FAILED ||
                        status.code == GRAPH_EXECUTION_PLAN_CREATION_FAILED;
  if (!declines) check(status);
  return !declines;
}

/// A graph of cuDNN's. A tensor's id is the position of its operand, plus 1.
class DnnRoutine final : public Routine {
 public:
  DnnRoutine(const DnnDevice& device, DType dtype) : handle_(device.handle) {
    if (handle_ == nullptr) {
      const auto properties = std::make_shared<frontend::DeviceProperties>();
      check(properties->deserialize({device.description.begin(), device.description.end()}));
      graph_.set_device_properties(properties);
    }
    graph_.set_io_data_type(dtype == DType::bf16 ? DataType_t::BFLOAT16 : DataType_t::FLOAT)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
  }

  frontend::graph::Graph& graph() { return graph_; }

  Node input(int position, const Strided& layout) {
    return place(graph_.tensor(frontend::graph::Tensor_attributes()), position, layout);
  }
  Node output(const Node& node, int position, const Strided& layout) {
    place(node, position, layout)->set_output(true);
    return node;
  }
  Node integers(int position, std::int64_t count, DataType_t type) {
    Node node = input(position, {{count, 1, 1, 1}, {1, 1, 1, 1}});
    node->set_data_type(type);
    return node;
  }

  /// Chooses the best engine that has none of the notes, if there is one.
  bool build(const std::vector<Note>& unwanted, std::int64_t largest_workspace) {
    using enum frontend::HeurMode_t;
    if (!is_supported(graph_.validate()) || !is_supported(graph_.build_operation_graph(handle_)) ||
        !is_supported(graph_.create_execution_plans({A, FALLBACK}))) {
      return false;
    }
    graph_.deselect_numeric_notes(unwanted).deselect_workspace_greater_than(largest_workspace);
    if (!is_supported(graph_.check_support()) || !is_supported(graph_.build_plans())) return false;
    check(graph_.get_workspace_size(workspace_bytes_));
    return workspace_bytes_ <= largest_workspace;  // now with the front end's own
  }

  std::string engine() const {
    std::string name;
    check(graph_.get_plan_name(name));
    return name;
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void enqueue(std::span<void* const> operands) override {
    std::unordered_map<std::int64_t, void*> addresses;
    for (int position = 0; position < tensors_; ++position)
      addresses[position + 1] = operands[position];
    check(graph_.execute(handle_, addresses, workspace_bytes_ > 0 ? operands.back() : nullptr));
  }

 private:
  Node place(const Node& node, int position, const Strided& layout) {
    ++tensors_;
    node->set_name("operand" + std::to_string(position))
        .set_uid(position + 1)
        .set_dim(layout.shape)
        .set_stride(layout.strides);
    return node;
  }

  cudnnHandle_t handle_;
  frontend::graph::Graph graph_;
  int tensors_ = 0;
  std::int64_t workspace_bytes_ = 0;
};

template <class Attributes>
Attributes window_of(const Convolution& convolution) {
  Attributes attributes;
  attributes.set_padding(convolution.padding)
      .set_stride(convolution.stride)
      .set_dilation(convolution.dilation);
  return attributes;
}

/// The operands of a `FusedAttention` that are tensors.
int tensor_count(const FusedAttention& attention) { return attention.gradient ? 9 : 5; }

template <class Attributes>
Attributes scores_of(const FusedAttention& attention, DnnRoutine& routine) {
  Attributes attributes;
  attributes.set_attn_scale(attention.scale);
  if (attention.causal) {
    attributes.set_diagonal_alignment(frontend::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
  }
  if (attention.packed_tokens > 0) {
    const auto lengths = [&](int which) {
      return routine.integers(tensor_count(attention) + which, attention.q.shape[0],
                              DataType_t::INT32);
    };
    attributes.set_padding_mask(true).set_seq_len_q(lengths(0)).set_seq_len_kv(lengths(1));
  }
  return attributes;
}

std::unique_ptr<DnnRoutine> plan_convolution(const DnnDevice& device,
                                             const Convolution& convolution,
                                             std::vector<Note> unwanted) {
  using namespace frontend::graph;
  auto routine = std::make_unique<DnnRoutine>(device, convolution.dtype);
  Graph& graph = routine->graph();
  const auto x = [&] { return routine->input(0, convolution.x); };
  const auto w = [&] { return routine->input(1, convolution.w); };
  const auto y = [&] { return routine->input(2, convolution.y); };
  switch (convolution.result) {
    case Convolution::Result::y:
      routine->output(graph.conv_fprop(x(), w(), window_of<Conv_fprop_attributes>(convolution)), 2,
                      convolution.y);
      break;
    case Convolution::Result::x:
      routine->output(graph.conv_dgrad(y(), w(), window_of<Conv_dgrad_attributes>(convolution)), 0,
                      convolution.x);
      break;
    case Convolution::Result::w:
      routine->output(graph.conv_wgrad(y(), x(), window_of<Conv_wgrad_attributes>(convolution)), 1,
                      convolution.w);
      break;
  }
  // Transforms lose digits, and spread a NaN beyond its windows. On f32, tensor cores mean tf32.
  unwanted.insert(unwanted.end(), {Note::REDUCED_PRECISION_REDUCTION, Note::DOWN_CONVERT_INPUTS,
                                   Note::FFT, Note::WINOGRAD});
  if (convolution.dtype == DType::f32 && !convolution.tf32) unwanted.push_back(Note::TENSOR_CORE);
  return routine->build(unwanted, largest_convolution_workspace) ? std::move(routine) : nullptr;
}

}  // namespace

std::unique_ptr<Routine> make_routine(const DnnDevice& device, const Convolution& convolution) {
  auto routine = plan_convolution(device, convolution, {Note::NONDETERMINISTIC});
  if (routine == nullptr || convolution.result != Convolution::Result::w ||
      convolution.dtype != DType::f32 || convolution.tf32) {
    return routine;
  }
  // Without tensor cores, the usual engine for a weight's gradient adds with atomics, and only the
  // last resorts are left. The op's body, a product, is deterministic too.
  const auto best = plan_convolution(device, convolution, {});
  return best != nullptr && best->engine() == routine->engine() ? std::move(routine) : nullptr;
}

std::unique_ptr<Routine> make_routine(const DnnDevice& device, const FusedAttention& attention) {
  using namespace frontend::graph;
  auto routine = std::make_unique<DnnRoutine>(device, DType::bf16);
  std::vector<Node> tensors;  // by position
  const auto input = [&](const Strided& layout) {
    tensors.push_back(routine->input(static_cast<int>(tensors.size()), layout));
  };
  const auto output = [&](const Node& node, const Strided& layout) {
    tensors.push_back(routine->output(node, static_cast<int>(tensors.size()), layout));
  };
  for (const Strided& layout : {attention.q, attention.k, attention.v}) input(layout);
  if (attention.gradient) {
    for (const Strided& layout : {attention.out, attention.logsumexp, attention.out}) input(layout);
    auto options = scores_of<SDPA_backward_attributes>(attention, *routine);
    options.set_deterministic_algorithm(!attention.uses_atomics);
    if (const std::int64_t tokens = attention.packed_tokens; tokens > 0) {
      // Its kernels work on whole tiles of tokens.
      const std::int64_t room = (tokens + 127) / 128 * 128;
      options.set_max_total_seq_len_q(room).set_max_total_seq_len_kv(room);
    }
    const auto [d_q, d_k, d_v] = routine->graph().sdpa_backward(
        tensors[0], tensors[1], tensors[2], tensors[3], tensors[5], tensors[4], options);
    output(d_q, attention.d_q);
    output(d_k, attention.d_k);
    output(d_v, attention.d_v);
  } else {
    const auto [out, logsumexp] = routine->graph().sdpa(
        tensors[0], tensors[1], tensors[2],
        scores_of<SDPA_attributes>(attention, *routine).set_generate_stats(true));
    output(out, attention.out);
    output(logsumexp, attention.logsumexp);
  }
  tensors[4]->set_data_type(DataType_t::FLOAT);
  const Shape& q = attention.q.shape;
  for (int i = 0; attention.packed_tokens > 0 && i < tensor_count(attention); ++i) {
    tensors[i]->set_ragged_offset(
        routine->integers(tensor_count(attention) + 2 + i, q[0] + 1, DataType_t::INT64));
  }

  // Linear in the tokens: room for the kept scores, and for the three gradients in f32. On some
  // cards, packed sequences would each get the room of a whole row.
  const std::int64_t tokens = attention.packed_tokens > 0
                                  ? attention.packed_tokens
                                  : q[0] * std::max(q[2], attention.k.shape[2]);
  const std::int64_t largest =
      (320 << 20) + 16 * tokens * q[1] * std::max(q[3], attention.v.shape[3]);
  std::vector<Note> unwanted;
  if (!attention.uses_atomics) unwanted.push_back(Note::NONDETERMINISTIC);
  return routine->build(unwanted, largest) ? std::move(routine) : nullptr;
}

}  // namespace einloom::cuda
