// Host memory that the device's threads fill together.
#pragma once

#include "runtime/host_memory.h"

namespace einloom::cpu {

class CpuBuffer final : public HostBuffer {
 public:
  CpuBuffer(const Type& type, int threads) : HostBuffer(type), threads_(threads) {}

  void write(std::span<const std::byte> from) override;

 private:
  int threads_;
};

}  // namespace einloom::cpu
