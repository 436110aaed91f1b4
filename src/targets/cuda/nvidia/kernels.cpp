#include "targets/cuda/nvidia/kernels.h"

#include <algorithm>

namespace einloom::cuda {

Routine* Kernels::add(const Kernel& kernel) {
  Entry& entry = entries_[kernel.name];
  entry.kernel = kernel;
  entry.stream = stream_;
  return &entry;
}

void Kernels::load_for(std::span<const Task> tasks) {
  std::vector<Entry*> fresh;
  std::vector<std::string> sources;
  for (const Task& task : tasks) {
    auto* entry = dynamic_cast<Entry*>(task.routine);
    if (entry == nullptr || entry->loaded != nullptr || std::ranges::count(fresh, entry) > 0)
      continue;
    fresh.push_back(entry);
    sources.push_back(entry->kernel.source);
  }
  const std::vector<std::string> images = compiler_.compile(sources);
  for (std::size_t i = 0; i < fresh.size(); ++i) load(*fresh[i], images[i]);
}

void Kernels::load(Entry& entry, const std::string& image) const {
  const std::string action = "load the kernel " + entry.kernel.name;
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        action);
  cudaKernel_t loaded = nullptr;
  check(cudaLibraryGetKernel(&loaded, library, entry.kernel.name.c_str()), action);
  if (entry.kernel.shared_bytes > 0) {
    check(cudaKernelSetAttributeForDevice(loaded, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(entry.kernel.shared_bytes), device_),
          action);
  }
  entry.loaded = loaded;
}

void Kernels::Entry::enqueue(std::span<void* const> operands) {
  std::vector<void*> values(operands.begin(), operands.end());
  std::vector<void*> arguments;
  arguments.reserve(values.size());
  for (void*& value : values) arguments.push_back(static_cast<void*>(&value));
  check(cudaLaunchKernel(loaded, dim3(kernel.blocks), dim3(kernel.threads), arguments.data(),
                         kernel.shared_bytes, stream),
        "record the kernel " + kernel.name);
}

}  // namespace einloom::cuda
