#include "capture/recorder/memory.h"

#include <map>
#include <mutex>
#include <string_view>

#include "capture/recorder/original.h"

namespace einloom::capture {
namespace {

struct Repacked {
  Original original;
  std::vector<Digest> digests;  // of a copy, empty until they are needed
  bool is_verified = false;     // whether a mapped original still had them at its first use
};

struct Originals {
  std::mutex mutex;
  /// By buffer, then by the address of the tensor that owns the memory.
  std::map<ggml_backend_buffer_t, std::map<const void*, Repacked>> tensors;
};

/// Never destroyed: a program may call ggml from its own static destructors.
Originals& originals() {
  static Originals& instance = *new Originals;
  return instance;
}

const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

std::span<const std::byte> original_of(const ggml_tensor* tensor) {
  const std::scoped_lock lock(originals().mutex);
  auto& of_buffer = originals().tensors[buffer_of(tensor)];
  const auto found = of_buffer.find(owner_of(tensor)->data);
  if (found == of_buffer.end()) return {};
  Repacked& kept = found->second;
  const std::span bytes = kept.original.bytes();
  if (kept.original.is_mapped() && !kept.is_verified && chunk_digests(bytes) != kept.digests) {
    of_buffer.erase(found);
    return {};
  }
  kept.is_verified = true;
  if (tensor->view_offs + ggml_nbytes(tensor) > bytes.size()) return {};
  return bytes.subspan(tensor->view_offs, ggml_nbytes(tensor));
}

}  // namespace

ggml_backend_buffer_t buffer_of(const ggml_tensor* tensor) { return owner_of(tensor)->buffer; }

bool is_repacked(ggml_backend_buffer_t buffer) {
  if (buffer == nullptr) return false;
  const std::string_view name = ggml_backend_buffer_name(buffer);
  const bool is_plain = name == "CPU_Mapped" || name == "CPU_HBM";
  return name == "AMX" || (name.starts_with("CPU_") && !is_plain);
}

void keep_original(const ggml_tensor* tensor, const void* bytes, std::size_t offset,
                   std::size_t size) {
  if (size == 0 || !is_repacked(buffer_of(tensor))) return;
  const std::size_t owner_size = ggml_nbytes(owner_of(tensor));
  if (tensor->view_offs + offset + size > owner_size) return;
  const std::scoped_lock lock(originals().mutex);
  Repacked& kept = originals().tensors[buffer_of(tensor)][owner_of(tensor)->data];
  kept.digests.clear();
  kept.original.write({static_cast<const std::byte*>(bytes), size}, tensor->view_offs + offset,
                      owner_size);
  kept.is_verified = false;
  if (kept.original.is_mapped()) kept.digests = chunk_digests(kept.original.bytes());
}

void forget_originals(ggml_backend_buffer_t buffer) {
  const std::scoped_lock lock(originals().mutex);
  originals().tensors.erase(buffer);
}

const char* why_unreadable(const ggml_tensor* tensor) {
  if (ggml_nelements(tensor) == 0) return nullptr;
  if (tensor->data == nullptr) return "has no memory";
  if (tensor->view_offs + ggml_nbytes(tensor) > ggml_nbytes(owner_of(tensor)))
    return "reaches past the end of the tensor that it views";
  if (is_repacked(buffer_of(tensor)) && original_of(tensor).empty())
    return "is repacked, and the recorder did not see the ggml_backend_tensor_set that filled it, "
           "or its file has changed since";
  return nullptr;
}

std::span<const std::byte> read_tensor(const ggml_tensor* tensor, std::vector<std::byte>& staging) {
  if (ggml_nelements(tensor) == 0 || why_unreadable(tensor) != nullptr) return {};
  ggml_backend_buffer_t buffer = buffer_of(tensor);
  const std::size_t size = ggml_nbytes(tensor);
  if (is_repacked(buffer)) return original_of(tensor);
  if (buffer == nullptr || ggml_backend_buffer_is_host(buffer))
    return {static_cast<const std::byte*>(tensor->data), size};
  if (staging.size() < size) staging.resize(size);
  ggml_backend_tensor_get(tensor, staging.data(), 0, size);
  return {staging.data(), size};
}

std::vector<Digest> digests_of_tensor(const ggml_tensor* tensor, std::span<const std::byte> bytes) {
  if (bytes.empty() || tensor->view_src != nullptr || !is_repacked(tensor->buffer))
    return chunk_digests(bytes);
  const std::scoped_lock lock(originals().mutex);
  Repacked& kept = originals().tensors[tensor->buffer][tensor->data];
  if (bytes.size() != kept.original.bytes().size()) return chunk_digests(bytes);
  if (kept.digests.empty()) kept.digests = chunk_digests(bytes);
  return kept.digests;
}

}  // namespace einloom::capture
