// Getting at the bytes of a tensor, wherever they lie.
#pragma once

#include <ggml-backend.h>

#include <cstddef>
#include <span>
#include <vector>

#include "capture/digest.h"

namespace einloom::capture {

/// Null for a tensor in its context's own memory.
ggml_backend_buffer_t buffer_of(const ggml_tensor* tensor);

/// Such a buffer reorders what is put in it, and crashes when it is asked for it again.
bool is_repacked(ggml_backend_buffer_t buffer);

/// Keeps what is being written to `tensor`, if its buffer is repacked.
void keep_original(const ggml_tensor* tensor, const void* bytes, std::size_t offset,
                   std::size_t size);
void forget_originals(ggml_backend_buffer_t buffer);

/// Why the tensor cannot be read, as the end of a sentence; null if it can.
const char* why_unreadable(const ggml_tensor* tensor);

/// The span of a tensor, in place or in `staging`. Empty if it cannot be read.
std::span<const std::byte> read_tensor(const ggml_tensor* tensor, std::vector<std::byte>& staging);

/// For the `bytes` that `read_tensor` gave. Even weights are hashed at each use, since a program
/// may write to them through a pointer. Only our own copies of repacked ones are known not to
/// change.
std::vector<Digest> digests_of_tensor(const ggml_tensor* tensor, std::span<const std::byte> bytes);

}  // namespace einloom::capture
