#include "capture/recorder/origins.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "capture/modules.h"

namespace einloom::capture {
namespace {

struct Noted {
  TensorOriginPtr origin;
  // These tell the tensor from a later one at its address, if a reset went unseen.
  ggml_op op = GGML_OP_NONE;
  ggml_type type = GGML_TYPE_F32;
  std::array<std::int64_t, 4> ne{};
};

struct Registry {
  std::mutex mutex;
  std::map<std::uintptr_t, Noted> tensors;
  std::map<std::string, std::string> module_paths;  // by the loader's name
};

/// Never destroyed: a program may call ggml from its own static destructors.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

Frame frame_at(const void* return_address) {
  const void* call = static_cast<const char*>(return_address) - 1;
  std::optional<Module> found;
  for_each_module([&](const Module& module) {
    if (module.contains(call)) found = module;
  });
  if (!found) return {};
  const std::scoped_lock lock(registry().mutex);
  const auto [path, is_new] = registry().module_paths.try_emplace(found->name);
  if (is_new) path->second = found->path();
  return {.module = path->second,
          .address = static_cast<std::int64_t>(address_of(call) - found->base)};
}

void note_from(const ggml_tensor* tensor, std::uintptr_t first, std::uintptr_t end,
               const TensorOriginPtr& origin) {
  if (address_of(tensor) < first || address_of(tensor) >= end) return;
  Noted& noted = registry().tensors[address_of(tensor)];
  if (noted.origin == origin) return;
  noted = {origin, tensor->op, tensor->type, std::to_array(tensor->ne)};
  for (const ggml_tensor* source : tensor->src) note_from(source, first, end, origin);
  note_from(tensor->view_src, first, end, origin);
}

}  // namespace

void note_origin(ggml_context* context, std::size_t used_before, const ggml_tensor* result,
                 const TensorOriginPtr& origin) {
  const std::uintptr_t memory = address_of(ggml_get_mem_buffer(context));
  const std::uintptr_t end = memory + ggml_used_mem(context);
  const std::scoped_lock lock(registry().mutex);
  if (result != nullptr) return note_from(result, memory + used_before, end, origin);
  for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor != nullptr;
       tensor = ggml_get_next_tensor(context, tensor)) {
    note_from(tensor, memory + used_before, end, origin);
  }
}

void forget_origins(const ggml_context* context) {
  const std::uintptr_t memory = address_of(ggml_get_mem_buffer(context));
  const std::uintptr_t end = memory + ggml_get_mem_size(context);
  const std::scoped_lock lock(registry().mutex);
  auto& tensors = registry().tensors;
  tensors.erase(tensors.lower_bound(memory), tensors.lower_bound(end));
}

TensorOriginPtr noted_origin(const ggml_tensor* tensor) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().tensors.find(address_of(tensor));
  if (found == registry().tensors.end()) return nullptr;
  const Noted& noted = found->second;
  // A constructor that is newer than einloom is seen only as it makes a tensor that has no op yet.
  const bool is_same = (noted.op == tensor->op || noted.op == GGML_OP_NONE) &&
                       noted.type == tensor->type && std::ranges::equal(noted.ne, tensor->ne);
  return is_same ? noted.origin : nullptr;
}

std::vector<Frame> frames_of(const TensorOrigin& origin) {
  std::vector<Frame> frames = origin.frames;
  for (const void* address : origin.return_addresses) frames.push_back(frame_at(address));
  return frames;
}

}  // namespace einloom::capture
