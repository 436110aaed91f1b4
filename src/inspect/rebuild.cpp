#include "inspect/rebuild.h"

#include <fmt/format.h>
#include <ggml-alloc.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/error.h"
#include "inspect/comparison.h"
#include "targets/ggml/backend.h"

namespace einloom::inspect {
namespace {

using capture::TensorRecord;

/// Views keep their offset modulo this, since kernels choose their path by alignment.
constexpr std::int64_t alignment = 256;
constexpr int most_threads = 256;

/// Numbers differ between versions of ggml; names do not.
template <class Enum>
Enum named(const char* (*name_of)(Enum), int count, const std::string& name) {
  for (int number = 0; number < count; ++number) {
    if (name == name_of(static_cast<Enum>(number))) return static_cast<Enum>(number);
  }
  throw Unfit(fmt::format("ggml {} has no op {:?}", ggml_version(), name));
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

/// A node and its sources as ggml tensors. Those that shared memory share it again, so that ops
/// which work in place do.
class Twin {
 public:
  Twin(const capture::GraphRecord& graph, const capture::NodeRecord& node)
      : graph_(graph), node_(node), record_(graph.tensors[node.tensor]) {
    constexpr int tensors = 4 * (capture::max_sources + 1);
    const std::size_t size =
        tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false);
    context_.reset(ggml_init({.mem_size = size, .mem_buffer = nullptr, .no_alloc = true}));
    create_tensors();
    describe_op();
    if (!lift::has_rule(op_description(record_))) {
      const ggml_context_ptr scratch(ggml_init({size, nullptr, true}));
      check_by_constructor(scratch.get(), result_);
    }
    compute_graph_ = ggml_new_graph_custom(context_.get(), tensors, false);
    ggml_build_forward_expand(compute_graph_, result_);  // which sets the COMPUTE flag
  }

  bool runs_on(ggml_backend_t backend) const { return ggml_backend_supports_op(backend, result_); }

  Rebuilder::Computed compute(ggml_backend_t backend, const capture::Reader& reader) {
    place_repacked(backend);
    if (!buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(context_.get(), backend))) {
      throw Unfit(fmt::format("{} has too little memory for it", ggml_backend_name(backend)));
    }
    write(result_, starting_bytes(reader));
    write_sources(reader);
    const auto start = std::chrono::steady_clock::now();
    const ggml_status status = ggml_backend_graph_compute(backend, compute_graph_);
    if (status != GGML_STATUS_SUCCESS) throw Unfit(ggml_status_to_string(status));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return {read(result_), ggml_backend_name(backend), time.count()};
  }

 private:
  static Bytes read(const ggml_tensor* tensor) {
    Bytes bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    return bytes;
  }

  static void write(ggml_tensor* tensor, const Bytes& bytes) {
    if (!bytes.empty()) ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
  }

  // One view's gaps may be another's elements, and an imported capture has zeros in its gaps. So
  // the elements are written again once all the spans are.
  void write_sources(const capture::Reader& reader) const {
    std::map<int, Bytes> elements_of_views;
    for (std::size_t i = 0; i < record_.sources.size(); ++i) {
      if (result_->src[i] == nullptr || ignores_values(record_.op, i)) continue;
      const TensorRecord& source = graph_.tensors[record_.sources[i]];
      const Bytes value = reader.value(node_.inputs[i], source);
      write(result_->src[i], value);
      if (result_->src[i]->view_src != nullptr && !value.empty()) {
        elements_of_views[record_.sources[i]] = gather(source, value);
      }
    }
    if (elements_of_views.size() < 2) return;
    for (const auto& [index, elements] : elements_of_views) {
      Bytes value = read(tensors_.at(index));
      scatter(graph_.tensors[index], elements, value);
      write(tensors_.at(index), value);
    }
  }

  std::int64_t offset_of(int index) const {
    const TensorRecord& tensor = graph_.tensors[index];
    return tensor.view_source == capture::none ? 0 : tensor.view_offset;
  }

  void create_tensors() {
    std::map<int, std::vector<int>> members_by_owner;
    std::vector<int> indices = record_.sources;
    indices.push_back(node_.tensor);
    for (const int index : indices) {
      if (index == capture::none || !tensors_.emplace(index, nullptr).second) continue;
      const int owner = graph_.tensors[index].view_source;
      members_by_owner[owner == capture::none ? index : owner].push_back(index);
    }
    for (const auto& [owner, members] : members_by_owner) {
      const TensorRecord& first = graph_.tensors[members[0]];
      if (members == std::vector{owner} && first.nb == dense_strides(first)) {
        tensors_[owner] = create(first);
      } else {
        create_views(members);
      }
    }
    result_ = tensors_[node_.tensor];
  }

  ggml_tensor* create(const TensorRecord& record) {
    ggml_tensor* tensor =
        ggml_new_tensor(context_.get(), *find_type(record.type), 4, record.ne.data());
    std::ranges::copy(record.nb, tensor->nb);
    return tensor;
  }

  // A view has room for its elements side by side too, for the kernels that ignore its strides.
  void create_views(const std::vector<int>& members) {
    std::int64_t start = INT64_MAX;
    std::int64_t end = 0;
    for (const int index : members) {
      const TensorRecord& record = graph_.tensors[index];
      const std::int64_t dense = dense_strides(record)[3] * record.ne[3];
      start = std::min(start, offset_of(index) / alignment * alignment);
      end = std::max(end, offset_of(index) + std::max(span_bytes(record), dense));
    }
    ggml_tensor* owner = ggml_new_tensor_1d(context_.get(), GGML_TYPE_I8, end - start + alignment);
    for (const int index : members) {
      ggml_tensor* view = tensors_[index] = create(graph_.tensors[index]);
      view->view_src = owner;
      view->view_offs = offset_of(index) - start;
    }
  }

  void describe_op() {
    result_->op = named(ggml_op_name, GGML_OP_COUNT, record_.op);
    std::ranges::copy(record_.op_params, result_->op_params);
    if (result_->op == GGML_OP_UNARY) {
      result_->op_params[0] = named(ggml_unary_op_name, GGML_UNARY_OP_COUNT, record_.function);
    } else if (result_->op == GGML_OP_GLU) {
      result_->op_params[0] = named(ggml_glu_op_name, GGML_GLU_OP_COUNT, record_.function);
    }
    for (std::size_t i = 0; i < record_.sources.size(); ++i) {
      if (record_.sources[i] != capture::none) result_->src[i] = tensors_[record_.sources[i]];
    }
  }

  // A build without kernels for a packing leaves `extra` null, and gets the plain bytes instead.
  void place_repacked(ggml_backend_t backend) {
    for (const auto& [index, tensor] : tensors_) {
      const int place = graph_.tensors[index].buffer;
      if (place == capture::none || !graph_.buffers[place].repacked) continue;
      ggml_backend_buffer_type_t type = special_buffer_type(backend, graph_.buffers[place].name);
      if (type == nullptr || tensor != result_->src[0] || tensor->view_src != nullptr) continue;
      ggml_backend_buffer_ptr buffer(
          ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, tensor)));
      if (!buffer) continue;
      ggml_backend_tensor_alloc(buffer.get(), tensor, ggml_backend_buffer_get_base(buffer.get()));
      if (tensor->extra != nullptr && runs_on(backend)) {
        buffers_.push_back(std::move(buffer));
      } else {
        tensor->buffer = nullptr;
        tensor->data = tensor->extra = nullptr;
      }
    }
  }

  /// Poison, which the sources then overwrite where the op works in place. It goes in by
  /// `ggml_backend_tensor_set`, since Vulkan clears a buffer with words and not with bytes.
  Bytes starting_bytes(const capture::Reader& reader) const {
    const bool keeps_some = node_.before != capture::no_value && record_.op != "CPY";
    return keeps_some ? reader.value(node_.before, record_) : Bytes(span_bytes(record_), poison);
  }

  const capture::GraphRecord& graph_;
  const capture::NodeRecord& node_;
  const TensorRecord& record_;
  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::map<int, ggml_tensor*> tensors_;
  ggml_tensor* result_ = nullptr;
  ggml_cgraph* compute_graph_ = nullptr;
};

}  // namespace

std::vector<std::string> replay_device_names() {
  ggml_target::usable_devices();  // which loads the back ends
  std::vector<std::string> names(ggml_backend_dev_count());
  for (std::size_t i = 0; i < names.size(); ++i)
    names[i] = ggml_backend_dev_name(ggml_backend_dev_get(i));
  return names;
}

Rebuilder::Rebuilder(const std::string& device) {
  const ggml_target::QuietLog quiet;
  replay_device_names();
  if (!backends_.emplace_back(ggml_backend_init_by_name(device.c_str(), nullptr))) {
    fail("ggml could not start its device {}", device);
  }
  ggml_backend_dev_t opened = ggml_backend_get_device(backends_[0].get());
  if (ggml_backend_dev_type(opened) == GGML_BACKEND_DEVICE_TYPE_ACCEL) {
    backends_.emplace_back(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  }
}

Rebuilder::Computed Rebuilder::compute(const capture::Reader& reader,
                                       const capture::GraphRecord& graph,
                                       const capture::NodeRecord& node) const {
  const ggml_target::QuietLog quiet;
  Twin twin(graph, node);
  for (const ggml_backend_ptr& owned : backends_) {
    ggml_backend_t backend = owned.get();
    if (backend == nullptr || !twin.runs_on(backend)) continue;
    const auto set_threads =
        procedure<ggml_backend_set_n_threads_t>(backend, "ggml_backend_set_n_threads");
    if (set_threads != nullptr) set_threads(backend, std::clamp(graph.threads, 1, most_threads));
    return twin.compute(backend, reader);
  }
  throw Unfit(fmt::format("{} does not support it", ggml_backend_name(backends_[0].get())));
}

}  // namespace einloom::inspect
