// A run is two ggml graphs. The first computes every result in the scheduler's memory, and the
// second copies them to their buffers. In one graph, Vulkan would move a write to a weight ahead
// of a read of it, since no edge orders the two.
#include "targets/ggml/executable.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "targets/ggml/buffer.h"
#include "targets/ggml/long_lived.h"
#include "targets/ggml/lowering/translate.h"
#include "targets/ggml/recording.h"
#include "targets/ggml/splicing/c_text.h"

namespace einloom::ggml_target {
namespace {

const DeviceBuffer& on_device(const Buffer* buffer) {
  return static_cast<const DeviceBuffer&>(*buffer);
}

/// Whether it should come right before its first reader, with which a device may fuse it.
bool waits_for_its_reader(const ggml_tensor* tensor) {
  return tensor->op == GGML_OP_RMS_NORM || tensor->op == GGML_OP_MUL_MAT || is_view(tensor);
}

/// How many terms each element of the result takes.
std::int64_t depth_of(const ggml_tensor* tensor) {
  switch (tensor->op) {
    case GGML_OP_MUL_MAT: return tensor->src[1]->ne[0];
    case GGML_OP_FLASH_ATTN_EXT: return tensor->src[1]->ne[1];
    case GGML_OP_CONV_2D:
    case GGML_OP_CONV_2D_DW: return ggml_nelements(tensor->src[0]) / tensor->src[0]->ne[3];
    default: return 1;
  }
}

/// Threads meet after every node, which costs more than small nodes do.
bool is_worth_threads(std::span<const EmittedNode> steps) {
  constexpr double least_work_per_node = 4096;
  double work = 0;
  for (const EmittedNode& step : steps) {
    const ggml_tensor* tensor = step.tensor;
    if (is_view(tensor)) continue;
    work += static_cast<double>(ggml_nelements(tensor) * depth_of(tensor)) - least_work_per_node;
  }
  return work > 0;
}

class GgmlExecutable final : public Executable {
 public:
  GgmlExecutable(const ir::Graph& graph, const Bindings& bindings,
                 std::shared_ptr<Backends> backends, const DeviceOptions& options)
      : backends_(std::move(backends)), emitter_(Dialect(backends_->device(), options.precision)) {
    emit(graph, bindings);
    if (options.strict) refuse_fallbacks(steps_);
    uses_threads_ = is_worth_threads(steps_);
    // Before the scheduler replaces the sources that it copies between devices.
    text_ = to_c_text("build_graph", parameters_, steps_, results_);
    if (results_.empty()) return;
    const auto lock = backends_->reserve();
    schedule();
    prepare_copies();
  }

  void run() override {
    if (results_.empty()) return;
    const auto lock = backends_->reserve(uses_threads_);
    ggml_status status = backends_->capture_path.empty()
                             ? ggml_backend_sched_graph_compute(scheduler_.get(), computation_)
                             : compute_and_record(scheduler_.get(), computation_, steps_,
                                                  std::exchange(backends_->capture_path, {}));
    if (status == GGML_STATUS_SUCCESS && ggml_graph_n_nodes(copies_) > 0) {
      status = ggml_backend_graph_compute(backends_->own(), copies_);
    }
    if (status != GGML_STATUS_SUCCESS) {
      fail("ggml:{}: {}", ggml_backend_dev_name(backends_->device()),
           ggml_status_to_string(status));
    }
  }

  std::string describe() const override { return text_; }

 private:
  void emit(const ir::Graph& graph, const Bindings& bindings) {
    Sources sources = {.upload = std::bind_front(&GgmlExecutable::upload, this)};
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const DeviceBuffer& buffer = on_device(bindings.inputs[i]);
      sources.inputs.push_back(buffer.value(emitter_));
      if (buffer.tensor() == nullptr) continue;
      const ir::Input& input = graph.inputs[i];
      if (input.role != ir::Role::argument) ggml_set_name(buffer.tensor(), input.name.c_str());
      parameters_.push_back({buffer.tensor(), fmt::format("input {:?}", input.name)});
    }
    std::vector<Buffer*> destinations = bindings.outputs;
    for (const ir::Update& update : graph.updates) {
      destinations.push_back(bindings.inputs[update.input]);
    }
    const std::vector<ir::Value> roots = graph.roots();
    const std::vector<Value> values = translate(graph, emitter_, sources);
    for (std::size_t i = 0; i < values.size(); ++i) {
      emitter_.set_origin(graph.producer(roots[i]).origin);
      if (values[i].base != nullptr) add_result(values[i], on_device(destinations[i]).tensor());
    }
    steps_ = emitter_.steps_for(results_);
  }

  ggml_tensor* upload(const Array& array, ggml_type type, const Shape& shape) {
    Stored stored = {{array.dtype(), array.shape()}};
    if (ggml_is_quantized(type)) stored.quantized = {ggml_type_name(type), shape};
    auto& buffer =
        constants_.emplace_back(std::make_unique<DeviceBuffer>(backends_->device(), stored));
    buffer->write(array.bytes());
    parameters_.push_back({buffer->tensor(), "a constant"});
    return buffer->tensor();
  }

  void add_result(const Value& root, ggml_tensor* destination) {
    const Value value = stored_as(root, destination->type);
    const Shape flat = {value.elements()};
    const bool is_in_place =
        owner_of(value.base) == destination && view_of(value, flat, Need::dense) != nullptr;
    ggml_tensor* result = value.base;
    if (!is_in_place) {
      result = tensor_of(value, flat, Need::dense);
      // The copies may overwrite a buffer of the graph's, and cannot read the host's memory.
      ggml_tensor* owner = owner_of(result);
      if (owner->buffer != nullptr || backend_for(owner) != backends_->own()) {
        result = emitter_.call(ggml_cont, result);
      }
      // A copy needs no shape.
      if (result->op == GGML_OP_RESHAPE) result = result->src[0];
    }
    results_.push_back(result);
    destinations_.push_back(is_in_place ? nullptr : destination);
  }

  ggml_backend_t backend_for(const ggml_tensor* tensor) const {
    return emitter_.dialect().supports(tensor) ? backends_->own() : backends_->cpu();
  }

  void schedule() {
    const std::size_t tensors = steps_.size() + parameters_.size();
    const std::size_t copies = 2 * results_.size() + 1;
    context_ = make_context(ggml_graph_overhead_custom(tensors, false) +
                            ggml_graph_overhead_custom(2 * copies, false) +
                            copies * ggml_tensor_overhead());
    computation_ = ggml_new_graph_custom(context_.get(), tensors, false);
    copies_ = ggml_new_graph_custom(context_.get(), 2 * copies, false);
    scheduler_ = backends_->make_scheduler(tensors);
    for (const EmittedNode& step : steps_) {
      if (!waits_for_its_reader(step.tensor)) ggml_build_forward_expand(computation_, step.tensor);
      if (!is_view(step.tensor)) place(step);
    }
    for (ggml_tensor* result : results_) {
      ggml_build_forward_expand(computation_, result);
      if (owner_of(result)->buffer == nullptr) ggml_set_output(owner_of(result));
    }
    const QuietLog quiet;
    long_lived_ =
        allocate_long_lived(computation_, std::bind_front(&GgmlExecutable::backend_for, this));
    if (!ggml_backend_sched_alloc_graph(scheduler_.get(), computation_)) {
      fail("out of memory: ggml:{} cannot hold the {} tensors of this graph",
           ggml_backend_dev_name(backends_->device()), steps_.size());
    }
  }

  /// Left alone, the scheduler would keep the neighbours of a host op on the host too.
  void place(const EmittedNode& step) {
    ggml_backend_t backend = backend_for(step.tensor);
    if (backend != backend_for(owner_of(step.tensor))) {
      emitter_.set_origin(step.origin);
      emitter_.refuse(step.fallback);
    }
    ggml_backend_sched_set_tensor_backend(scheduler_.get(), step.tensor, backend);
  }

  void prepare_copies() {
    for (std::size_t i = 0; i < results_.size(); ++i) {
      ggml_tensor* destination = destinations_[i];
      if (destination == nullptr) continue;
      // A leaf over the result's memory, so that this graph does not compute it again.
      ggml_tensor* source = ggml_dup_tensor(context_.get(), destination);
      ggml_backend_tensor_alloc(results_[i]->buffer, source, results_[i]->data);
      ggml_tensor* copy = ggml_cpy(context_.get(), source, destination);
      ggml_set_name(copy, results_[i]->name);
      ggml_backend_view_init(copy);
      ggml_build_forward_expand(copies_, copy);
    }
  }

  std::shared_ptr<Backends> backends_;
  Emitter emitter_;
  std::vector<std::unique_ptr<DeviceBuffer>> constants_;
  std::vector<Parameter> parameters_;
  std::vector<EmittedNode> steps_;
  std::vector<ggml_tensor*> results_;
  std::vector<ggml_tensor*> destinations_;  // null where the result is computed in place
  std::string text_;
  bool uses_threads_ = false;
  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> long_lived_;
  ggml_backend_sched_ptr scheduler_;
  ggml_cgraph* computation_ = nullptr;
  ggml_cgraph* copies_ = nullptr;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const ir::Graph& graph, const Bindings& bindings,
                                            std::shared_ptr<Backends> backends,
                                            const DeviceOptions& options) {
  return std::make_unique<GgmlExecutable>(graph, bindings, std::move(backends), options);
}

}  // namespace einloom::ggml_target
