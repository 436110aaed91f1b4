#include "inspect/replay/rebuild.h"

#include <fmt/format.h>
#include <ggml-alloc.h>

#include <algorithm>
#include <bit>
#include <chrono>

#include "capture/modules.h"
#include "inspect/referee/comparison.h"
#include "inspect/replay/libraries.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

// The numbers of another ggml may lie outside the range of this one's enumerations.
template <class Enum>
std::vector<std::string> names_from(const char* (*name_of)(Enum)) {
  return listed_names([&](int number) { return name_of(std::bit_cast<Enum>(number)); });
}

std::string loaded_release() {
  const std::string version = capture::text_or_nothing(ggml_version);
  return version.empty() ? "this ggml" : "ggml " + version;
}

int number_of(const std::vector<std::string>& names, const std::string& name,
              std::string_view kind) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw Unfit(fmt::format("{} has no {} {:?}", loaded_release(), kind, name));
  return static_cast<int>(found - names.begin());
}

template <class Function>
Function procedure(ggml_backend_t backend, const char* name) {
  ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
  return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(registry, name));
}

/// The back end's own kind of buffer with this name, such as "CPU_REPACK", or null.
ggml_backend_buffer_type_t special_buffer_type(ggml_backend_t backend, const std::string& name) {
  const auto list =
      procedure<ggml_backend_dev_get_extra_bufts_t>(backend, "ggml_backend_dev_get_extra_bufts");
  ggml_backend_buffer_type_t* types = list ? list(ggml_backend_get_device(backend)) : nullptr;
  while (types != nullptr && *types != nullptr && name != ggml_backend_buft_name(*types)) ++types;
  return types != nullptr ? *types : nullptr;
}

ggml_context_ptr context_for(std::size_t tensors, std::size_t more_bytes = 0) {
  return ggml_context_ptr(
      ggml_init({.mem_size = tensors * ggml_tensor_overhead() + more_bytes, .no_alloc = true}));
}

[[noreturn]] void fail_for_memory(ggml_backend_t backend) {
  throw Unfit(fmt::format("{} has too little memory for it", ggml_backend_name(backend)));
}

}  // namespace

Numbering::Numbering()
    : ops_(names_from(ggml_op_name)),
      unary_ops_(names_from(ggml_unary_op_name)),
      gated_ops_(names_from(ggml_glu_op_name)),
      types_(names_from(ggml_type_name)) {}

ggml_op Numbering::op(const std::string& name) const {
  return std::bit_cast<ggml_op>(number_of(ops_, name, "op"));
}

ggml_type Numbering::type(const TensorRecord& tensor) const {
  const auto type = std::bit_cast<ggml_type>(number_of(types_, tensor.type, "type"));
  if (ggml_blck_size(type) != tensor.block_elements || ggml_type_size(type) != tensor.block_bytes)
    throw Unfit(fmt::format("{} has other blocks of {}", loaded_release(), tensor.type));
  return type;
}

int Numbering::first_parameter(const TensorRecord& node) const {
  if (node.op != "UNARY" && node.op != "GLU") return node.op_params[0];
  return number_of(node.op == "UNARY" ? unary_ops_ : gated_ops_, node.function, "op");
}

Rebuilt::Rebuilt(const Numbering& numbering, std::span<const ggml_backend_ptr> backends,
                 capture::GraphRecord graph, const MemoryLayout& layout)
    : numbering_(numbering),
      graph_(std::move(graph)),
      context_(context_for(2 * graph_.tensors.size() + 1)) {
  create_tensors();
  for (const capture::NodeRecord& node : graph_.nodes) describe_op(node.tensor);
  choose_backends(backends);
  for (int node = 0; node < std::ssize(graph_.nodes); ++node) place_repacked(node);
  allocate(layout);
  // Vulkan clears a buffer with words and not with bytes, so poison goes in as a value.
  for (const capture::NodeRecord& node : graph_.nodes) {
    const TensorRecord& result = graph_.tensors[node.tensor];
    if (result.view_source == none) write(node.tensor, Bytes(span_bytes(result), poison));
  }
}

std::vector<std::string> Rebuilt::devices() const {
  std::vector<std::string> names(backends_.size());
  std::ranges::transform(backends_, names.begin(), ggml_backend_name);
  return names;
}

void Rebuilt::write(int tensor, std::span<const std::byte> bytes) {
  if (!bytes.empty()) ggml_backend_tensor_set(tensors_[tensor], bytes.data(), 0, bytes.size());
}

Bytes Rebuilt::read(int tensor) const {
  Bytes bytes(ggml_nbytes(tensors_[tensor]));
  if (!bytes.empty()) ggml_backend_tensor_get(tensors_[tensor], bytes.data(), 0, bytes.size());
  return bytes;
}

double Rebuilt::compute(bool fused) {
  double seconds = 0;
  for (std::size_t first = 0, end = 1; first < backends_.size(); first = end++) {
    while (fused && end < backends_.size() && backends_[end] == backends_[first]) ++end;
    seconds += compute_together(first, end);
  }
  return seconds;
}

void Rebuilt::create_tensors() {
  std::vector<std::int64_t> reaches(graph_.tensors.size());
  for (const TensorRecord& view : graph_.tensors) {
    if (view.view_source == none) continue;
    const std::int64_t dense_end = view.view_offset + dense_strides(view)[3] * view.ne[3];
    reaches[view.view_source] = std::max(reaches[view.view_source], dense_end);
  }
  const auto create = [&](std::size_t index) {
    const TensorRecord& record = graph_.tensors[index];
    tensors_[index] = ggml_new_tensor(context_.get(), numbering_.type(record), 4, record.ne.data());
    std::ranges::copy(record.nb, tensors_[index]->nb);
    ggml_set_name(tensors_[index], record.name.c_str());
  };
  tensors_.resize(graph_.tensors.size());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (graph_.tensors[i].view_source != none) continue;
    create(i);
    // A view has room for its elements side by side too, for the kernels that ignore its strides.
    const std::int64_t spare = reaches[i] - span_bytes(graph_.tensors[i]);
    if (spare > 0) ggml_new_tensor_1d(context_.get(), GGML_TYPE_I8, spare);
  }
  // Last, since ggml allocates in order.
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (graph_.tensors[i].view_source == none) continue;
    create(i);
    tensors_[i]->view_src = tensors_[graph_.tensors[i].view_source];
    tensors_[i]->view_offs = graph_.tensors[i].view_offset;
  }
}

void Rebuilt::describe_op(int index) {
  const TensorRecord& record = graph_.tensors[index];
  ggml_tensor* tensor = tensors_[index];
  tensor->op = numbering_.op(record.op);
  tensor->flags = record.flags & GGML_TENSOR_FLAG_OUTPUT;
  std::ranges::copy(record.op_params, tensor->op_params);
  tensor->op_params[0] = numbering_.first_parameter(record);
  for (std::size_t i = 0; i < record.sources.size(); ++i) {
    if (record.sources[i] != none) tensor->src[i] = tensors_[record.sources[i]];
  }
}

void Rebuilt::choose_backends(std::span<const ggml_backend_ptr> backends) {
  for (const capture::NodeRecord& node : graph_.nodes) {
    if (computes_nothing(graph_.tensors[node.tensor])) {
      backends_.push_back(backends_.empty() ? backends[0].get() : backends_.back());
      continue;
    }
    const auto taker = std::ranges::find_if(backends, [&](const ggml_backend_ptr& backend) {
      return backend && ggml_backend_supports_op(backend.get(), tensors_[node.tensor]);
    });
    if (taker == backends.end()) {
      throw Unsupported(
          fmt::format("{} does not support it", ggml_backend_name(backends[0].get())));
    }
    backends_.push_back(taker->get());
  }
}

// A build without kernels for a packing leaves `extra` null, and gets the plain bytes instead.
void Rebuilt::place_repacked(int node) {
  const TensorRecord& result = graph_.tensors[graph_.nodes[node].tensor];
  if (computes_nothing(result) || result.sources.empty() || result.sources[0] == none) return;
  const TensorRecord& record = graph_.tensors[result.sources[0]];
  ggml_tensor* weights = tensors_[result.sources[0]];
  if (record.buffer == none || !graph_.buffers[record.buffer].repacked) return;
  ggml_backend_buffer_type_t type =
      special_buffer_type(backends_[node], graph_.buffers[record.buffer].name);
  if (type == nullptr || record.op != "NONE" || weights->view_src != nullptr ||
      weights->data != nullptr)
    return;
  ggml_backend_buffer_ptr buffer(
      ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, weights)));
  if (!buffer) return;
  ggml_backend_tensor_alloc(buffer.get(), weights, ggml_backend_buffer_get_base(buffer.get()));
  if (weights->extra != nullptr &&
      ggml_backend_supports_op(backends_[node], tensors_[graph_.nodes[node].tensor])) {
    buffers_.push_back(std::move(buffer));
  } else {
    weights->buffer = nullptr;
    weights->data = weights->extra = nullptr;
  }
}

void Rebuilt::allocate(const MemoryLayout& layout) {
  ggml_backend_t backend = backends_[0];
  ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend);
  std::vector<std::int64_t> sizes = layout.block_sizes;
  for (const auto& [tensor, block, offset] : layout.placements) {  // some back ends add padding
    sizes[block] = std::max<std::int64_t>(
        sizes[block], offset + ggml_backend_buft_get_alloc_size(type, tensors_[tensor]));
  }
  const std::size_t first_block = buffers_.size();
  for (const std::int64_t size : sizes) {
    if (!buffers_.emplace_back(ggml_backend_buft_alloc_buffer(type, size)))
      fail_for_memory(backend);
  }
  for (const auto& [tensor, block, offset] : layout.placements) {
    if (tensors_[tensor]->data != nullptr) continue;
    ggml_backend_buffer_t buffer = buffers_[first_block + block].get();
    ggml_backend_tensor_alloc(buffer, tensors_[tensor],
                              static_cast<char*>(ggml_backend_buffer_get_base(buffer)) + offset);
  }
  ggml_new_tensor_1d(context_.get(), GGML_TYPE_I8, 1);  // so that something is left to allocate
  if (!buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(context_.get(), backend)))
    fail_for_memory(backend);
}

double Rebuilt::compute_together(std::size_t first, std::size_t end) {
  const auto nodes = std::span(graph_.nodes).subspan(first, end - first);
  const std::size_t room = nodes.size() * (capture::max_sources + 1);
  const ggml_context_ptr context = context_for(0, ggml_graph_overhead_custom(room, false));
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), room, false);
  // Unlike `ggml_graph_add_node`, this sets the COMPUTE flag and counts the uses that fusion needs.
  for (const capture::NodeRecord& node : nodes)
    ggml_build_forward_expand(graph, tensors_[node.tensor]);
  // Vulkan checks that a fused result does not overlap a source only if that source has an op.
  std::vector<ggml_tensor*> disguised;
  for (std::size_t i = 0; nodes.size() > 1 && i < tensors_.size(); ++i) {
    if (was_computed(graph_.tensors[i]))
      disguised.emplace_back(tensors_[i])->op = numbering_.op("RESHAPE");
  }

  ggml_backend_t backend = backends_[first];
  const auto set_threads =
      procedure<ggml_backend_set_n_threads_t>(backend, "ggml_backend_set_n_threads");
  if (set_threads != nullptr) set_threads(backend, std::clamp(graph_.threads, 1, most_threads));
  const auto start = std::chrono::steady_clock::now();
  const ggml_status status = ggml_backend_graph_compute(backend, graph);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (status != GGML_STATUS_SUCCESS) throw Unfit(ggml_status_to_string(status));

  // To the next graph, all of these are leaves.
  for (ggml_tensor* input : disguised) input->op = GGML_OP_NONE;
  for (const capture::NodeRecord& node : nodes) {
    tensors_[node.tensor]->op = GGML_OP_NONE;
    std::ranges::fill(tensors_[node.tensor]->src, nullptr);
  }
  return time.count();
}

}  // namespace einloom::inspect
