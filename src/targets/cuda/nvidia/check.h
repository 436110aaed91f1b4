// Every call of NVIDIA's libraries passes its status to one of these.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>

#include <memory>

#include "base/error.h"

namespace einloom::cuda {

/// Null for success.
inline const char* failure_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
inline const char* failure_of(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? nullptr : cublasLtGetStatusString(status);
}
inline const char* failure_of(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? nullptr : cudnnGetErrorString(status);
}
inline const char* failure_of(ncclResult_t status) {
  return status == ncclSuccess ? nullptr : ncclGetErrorString(status);
}

/// `action` completes "cannot".
template <class Status>
void check(Status status, std::string_view action) {
  if (const char* failure = failure_of(status)) fail("cuda: cannot {}: {}", action, failure);
}

/// For destructors, which must not throw. At exit the runtime may have gone first.
template <class Status>
void check_release(Status status) noexcept {
  const char* failure = failure_of(status);
  if constexpr (std::is_same_v<Status, cudaError_t>) {
    if (status == cudaErrorCudartUnloading) return;
  }
  if (failure != nullptr) std::fprintf(stderr, "cuda: cannot release a resource: %s\n", failure);
}

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const { check_release(destroy(handle)); }
};

/// Owns a handle that is a pointer.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

}  // namespace einloom::cuda
