#include "targets/cuda/nvidia/dnn.h"

#include <cudnn_frontend.h>
#include <einloom/error.h>

namespace einloom::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using Note = frontend::NumericalNote_t;
using Node = std::shared_ptr<frontend::graph::Tensor_attributes>;

constexpr std::int64_t largest_workspace = std::int64_t{1} << 30;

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
  DnnRoutine(cudnnHandle_t handle, DType dtype) : handle_(handle) {
    graph_.set_io_data_type(dtype == DType::bf16 ? DataType_t::BFLOAT16 : DataType_t::FLOAT)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
  }

  frontend::graph::Graph& graph() { return graph_; }

  Node input(int position, const Strided& layout) {
    return place(graph_.tensor(frontend::graph::Tensor_attributes()), position, layout);
  }
  void output(const Node& node, int position, const Strided& layout) {
    place(node, position, layout)->set_output(true);
  }

  /// Chooses the best engine that has none of the notes, if there is one.
  bool build(const std::vector<Note>& unwanted) {
    using enum frontend::HeurMode_t;
    if (!is_supported(graph_.validate()) || !is_supported(graph_.build_operation_graph(handle_)) ||
        !is_supported(graph_.create_execution_plans({A, FALLBACK}))) {
      return false;
    }
    graph_.deselect_numeric_notes(unwanted).deselect_workspace_greater_than(largest_workspace);
    if (!is_supported(graph_.check_support()) || !is_supported(graph_.build_plans())) return false;
    check(graph_.get_workspace_size(workspace_bytes_));
    return true;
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

template <class Attributes>
Attributes scores_of(const FusedAttention& attention) {
  Attributes attributes;
  attributes.set_attn_scale(attention.scale);
  if (attention.causal) {
    attributes.set_diagonal_alignment(frontend::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
  }
  return attributes;
}

}  // namespace

std::unique_ptr<Routine> make_routine(cudnnHandle_t handle, const Convolution& convolution) {
  using namespace frontend::graph;
  auto routine = std::make_unique<DnnRoutine>(handle, convolution.dtype);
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
  std::vector unwanted = {Note::NONDETERMINISTIC, Note::REDUCED_PRECISION_REDUCTION,
                          Note::DOWN_CONVERT_INPUTS, Note::FFT, Note::WINOGRAD};
  if (convolution.dtype == DType::f32 && !convolution.tf32) unwanted.push_back(Note::TENSOR_CORE);
  return routine->build(unwanted) ? std::move(routine) : nullptr;
}

std::unique_ptr<Routine> make_routine(cudnnHandle_t handle, const FusedAttention& attention) {
  using namespace frontend::graph;
  auto routine = std::make_unique<DnnRoutine>(handle, DType::bf16);
  const Node q = routine->input(0, attention.q);
  const Node k = routine->input(1, attention.k);
  const Node v = routine->input(2, attention.v);
  const Shape& shape = attention.q.shape;
  const Strided rows = {{shape[0], shape[1], shape[2], 1}, {shape[1] * shape[2], shape[2], 1, 1}};
  if (attention.gradient) {
    const Node logsumexp = routine->input(4, rows);
    logsumexp->set_data_type(DataType_t::FLOAT);
    const auto [d_q, d_k, d_v] = routine->graph().sdpa_backward(
        q, k, v, routine->input(3, attention.out), routine->input(5, attention.out), logsumexp,
        scores_of<SDPA_backward_attributes>(attention).set_deterministic_algorithm(true));
    routine->output(d_q, 6, attention.d_q);
    routine->output(d_k, 7, attention.d_k);
    routine->output(d_v, 8, attention.d_v);
  } else {
    const auto [out, logsumexp] = routine->graph().sdpa(
        q, k, v, scores_of<SDPA_attributes>(attention).set_generate_stats(true));
    routine->output(out, 3, attention.out);
    routine->output(logsumexp, 4, rows);
    logsumexp->set_data_type(DataType_t::FLOAT);
  }
  return routine->build({Note::NONDETERMINISTIC}) ? std::move(routine) : nullptr;
}

}  // namespace einloom::cuda
