#include "targets/ggml/emitter.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ggml_ops/linked.h"

namespace einloom::ggml_target {
namespace {

using Strides = std::array<std::size_t, GGML_MAX_DIMS>;

/// In bytes. Axes of size 1 get those of a dense tensor, since ggml's checks look at them too.
Strides strides_of(ggml_type type, const Runs& axes) {
  const Extents extents = extents_of(sizes_of(axes));
  Strides strides = {ggml_type_size(type)};
  for (int i = 0; i < GGML_MAX_DIMS; ++i) {
    const std::int64_t stride = extents[i] > 1 ? axes[axes.size() - 1 - i].stride : 0;
    if (stride > 0) {
      strides[i] = stride == 1 ? ggml_type_size(type) : ggml_row_size(type, stride);
    } else if (i > 0) {
      strides[i] = strides[i - 1] * extents[i - 1] / (i == 1 ? ggml_blck_size(type) : 1);
    }
  }
  return strides;
}

/// Everything that decides a tensor's values and layout.
std::string identity_of(const ggml_tensor& tensor) {
  std::string key;
  const auto append = [&](const auto& member) {
    const auto bytes = std::as_bytes(std::span(&member, 1));
    key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  append(tensor.op);
  append(tensor.type);
  append(tensor.ne);
  append(tensor.nb);
  append(tensor.op_params);
  for (const ggml_tensor* source : tensor.src) append(source == &tensor ? nullptr : source);
  return key;
}

/// Vulkan claims these ops at any size, and then aborts on more than 65535 work groups in a line.
bool fits_work_groups(const ggml_tensor* op) {
  constexpr std::int64_t most = 65535;
  switch (op->op) {
    case GGML_OP_MUL_MAT: return std::max(op->ne[0], op->ne[1]) <= most * 32;
    case GGML_OP_GET_ROWS:
    case GGML_OP_ROPE: return op->ne[0] <= most * 512;
    case GGML_OP_POOL_2D: return ggml_nelements(op) <= most * 512;
    case GGML_OP_FLASH_ATTN_EXT: return std::max({op->ne[1], op->ne[2], op->ne[3]}) <= most;
    default: return true;
  }
}

/// CUDA's kernel for matrix-vector products takes only an even depth, and leaves the rest to cuBLAS
/// in tf32. It also has one work group for each product of a batch, where Vulkan loops.
bool has_exact_product(ggml_backend_dev_t device, const ggml_tensor* op) {
  constexpr std::int64_t most = 65535;
  const std::string_view backend = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
  if (backend != "CUDA" && backend != "ROCm" && backend != "MUSA") return true;
  return op->src[0]->ne[0] % 2 == 0 && std::max(op->ne[2], op->ne[3]) <= most;
}

}  // namespace

Dialect Dialect::for_export() {
  Dialect dialect(nullptr, ComputePrecision::native);
  dialect.is_export_ = true;
  return dialect;
}

bool Dialect::is_cpu() const {
  return device_ != nullptr && ggml_backend_dev_type(device_) == GGML_BACKEND_DEVICE_TYPE_CPU;
}

bool Dialect::supports(const ggml_tensor* op) const {
  if (is_export_ && (op->op == GGML_OP_REPEAT || op->op == GGML_OP_CONCAT))
    return ggml_element_size(op) == sizeof(float);  // as on Vulkan in ggml 0.12
  if (device_ == nullptr) return true;
  if (op->op == GGML_OP_MUL_MAT && !may_round() && !has_exact_product(device_, op)) return false;
  return ggml_backend_dev_supports_op(device_, op) && (is_cpu() || fits_work_groups(op));
}

std::size_t Dialect::alignment() const {
  constexpr std::size_t strictest = 256;  // the most that Vulkan lets a driver ask for
  if (device_ == nullptr) return strictest;
  return is_cpu() ? 1 : ggml_backend_buft_get_alignment(ggml_backend_dev_buffer_type(device_));
}

Extents extents_of(const Shape& shape) {
  Extents extents = {1, 1, 1, 1};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    extents[std::min(i, extents.size() - 1)] *= shape[shape.size() - 1 - i];
  }
  return extents;
}

ggml_context_ptr make_context(std::size_t bytes) {
  ggml_ops::require_matching_ggml();
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}));
}

bool is_view(const ggml_tensor* tensor) {
  return tensor->op == GGML_OP_VIEW || tensor->op == GGML_OP_RESHAPE ||
         tensor->op == GGML_OP_PERMUTE;
}

ggml_tensor* owner_of(ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

void Emitter::set_origin(OriginPtr origin) {
  if (origin == origin_) return;
  origin_ = std::move(origin);
  name_ = origin_ ? to_text(*origin_) : "";
}

void Emitter::refuse(std::string_view problem) const { throw Error(located(origin_, problem)); }

ggml_context* Emitter::context() {
  constexpr std::size_t tensors_per_context = 64;
  const std::size_t bytes = tensors_per_context * ggml_tensor_overhead();
  if (contexts_.empty() || ggml_used_mem(contexts_.back().get()) == bytes) {
    contexts_.push_back(make_context(bytes));
  }
  return contexts_.back().get();
}

ggml_tensor* Emitter::shared(ggml_tensor* tensor) {
  const auto [entry, is_new] = known_.try_emplace(identity_of(*tensor), tensor);
  return is_new ? record(tensor) : entry->second;
}

ggml_tensor* Emitter::record(ggml_tensor* tensor) {
  if (!is_view(tensor) && ggml_nelements(tensor) > INT_MAX) {
    refuse(fmt::format("a tensor of {} elements is past the limit of ggml's kernels, 2^31 - 1",
                       ggml_nelements(tensor)));
  }
  ggml_set_name(tensor, name_.c_str());
  EmittedNode& step = steps_.emplace_back(EmittedNode{tensor, origin_});
  if (!is_view(tensor) && !dialect_.supports(tensor)) {
    const ggml_tensor* operand = tensor->src[0] != nullptr ? tensor->src[0] : tensor;
    step.fallback = fmt::format("the device has no {} for {} elements of {}", ggml_op_desc(tensor),
                                ggml_nelements(operand), ggml_type_name(operand->type));
  }
  return tensor;
}

void Emitter::explain_fallback(const ggml_tensor* tensor, std::string reason) {
  // An older step is one that was shared, and has its reason already.
  if (steps_.back().tensor == tensor) steps_.back().fallback = std::move(reason);
}

void Emitter::explain_rounding(const ggml_tensor* tensor, std::string rounding) {
  if (steps_.back().tensor == tensor) steps_.back().rounding = std::move(rounding);
}

ggml_tensor* Emitter::plain_view(ggml_tensor* base, ggml_type type, const Runs& axes,
                                 std::int64_t offset) {
  const Extents extents = extents_of(sizes_of(axes));
  const Strides strides = strides_of(type, axes);
  if (type == base->type && offset == 0) {
    if (std::ranges::equal(extents, base->ne) && std::ranges::equal(strides, base->nb)) return base;
    if (is_dense(axes) && ggml_is_contiguous(base) &&
        element_count(extents) == ggml_nelements(base)) {
      return call(ggml_reshape_4d, base, extents[0], extents[1], extents[2], extents[3]);
    }
  }
  // ggml's constructors can set neither the innermost stride nor the type of a view.
  ggml_tensor* view = ggml_view_1d(context(), base, 0, ggml_row_size(type, offset));
  view->type = type;
  std::ranges::copy(extents, view->ne);
  std::ranges::copy(strides, view->nb);
  return shared(view);
}

ggml_tensor* Emitter::view(ggml_tensor* base, const Runs& axes, std::int64_t offset) {
  ensure(axes.size() <= GGML_MAX_DIMS && !repeats(axes), "ggml cannot view these runs");
  // As a person would write it: a view in the order of memory, then a permutation.
  std::vector<int> places;
  for (int i = 0; i < axes.size(); ++i) {
    if (axes[i].size > 1) places.push_back(i);
  }
  std::vector<int> order = places;
  std::ranges::sort(order, std::greater(), [&](int i) { return axes[i].stride; });
  // ggml_permute passes strides through an int.
  if (order == places || ggml_nbytes(base) > INT_MAX) {
    return plain_view(base, base->type, axes, offset);
  }
  const int last = static_cast<int>(axes.size()) - 1;
  Runs sorted = axes;
  std::array destination = {0, 1, 2, 3};
  for (std::size_t i = 0; i < places.size(); ++i) {
    sorted[places[i]] = axes[order[i]];
    destination[last - places[i]] = last - order[i];
  }
  return call(ggml_permute, plain_view(base, base->type, sorted, offset), destination[0],
              destination[1], destination[2], destination[3]);
}

ggml_tensor* Emitter::reinterpret(ggml_tensor* base, ggml_type type, const Runs& axes) {
  return plain_view(base, type, axes, 0);
}

std::vector<EmittedNode> Emitter::steps_for(std::span<ggml_tensor* const> results) const {
  std::unordered_set<const ggml_tensor*> needed(results.begin(), results.end());
  std::vector<EmittedNode> steps;
  for (const EmittedNode& step : std::views::reverse(steps_)) {
    if (!needed.contains(step.tensor)) continue;
    needed.insert(std::begin(step.tensor->src), std::end(step.tensor->src));
    steps.push_back(step);
  }
  std::ranges::reverse(steps);
  return steps;
}

void refuse_fallbacks(std::span<const EmittedNode> steps) {
  for (const EmittedNode& step : steps) {
    if (step.fallback.empty()) continue;
    throw Error(located(step.origin, fmt::format("this would run on the host, because {}. Write it "
                                                 "with other ops, or turn off the strict option",
                                                 step.fallback)));
  }
}

}  // namespace einloom::ggml_target
