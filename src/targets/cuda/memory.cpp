#include "targets/cuda/memory.h"

#include <cstring>

#include "base/error.h"

namespace einloom::cuda {

DeviceMemory::DeviceMemory(std::shared_ptr<Heap> heap, std::size_t bytes, std::string_view purpose)
    : heap_(std::move(heap)), bytes_(bytes) {
  if (bytes == 0) return;
  Gpu& gpu = heap_->gpu;
  data_ = gpu.allocate(bytes);
  if (data_ == nullptr) {
    const auto mebibytes = [](std::size_t size) { return static_cast<double>(size) / (1 << 20); };
    fail(
        "cuda: out of memory: {} bytes ({:.0f} MiB) are needed for {}, but {:.0f} MiB of the "
        "{:.0f} MiB of {} are free, and this device holds {:.0f} MiB already. Try a smaller batch "
        "or physical_batch, or bf16",
        bytes, mebibytes(bytes), purpose, mebibytes(gpu.free_memory()),
        mebibytes(gpu.properties().memory), gpu.properties().name, mebibytes(heap_->held));
  }
  heap_->peak = std::max(heap_->peak.load(), heap_->held += bytes);
}

DeviceMemory::~DeviceMemory() {
  if (data_ == nullptr) return;
  heap_->gpu.release(data_);
  heap_->held -= bytes_;
}

void SharedArena::allocate(std::size_t bytes) {
  // This releases the old block first, so the two need not fit side by side.
  memory_.emplace(heap_, bytes, "the values that a step holds at once");
  ++generation_;
}

void SharedArena::claim(std::size_t bytes) {
  if (claims_.empty() || bytes > *claims_.rbegin()) allocate(bytes);
  claims_.insert(bytes);
}

void SharedArena::give_up(std::size_t bytes) noexcept {
  claims_.erase(claims_.find(bytes));
  if (claims_.empty() || *claims_.rbegin() < bytes) memory_.reset();
}

std::byte* SharedArena::data() {
  if (!memory_) allocate(*claims_.rbegin());
  return memory_->data();
}

void DeviceBuffer::write(std::span<const std::byte> from) {
  ensure(from.size() == bytes(), "the data has another size than the buffer");
  if (from.empty()) return;
  // Comparing is far cheaper than sending, and makes a wrong hint harmless.
  if (!expected_.empty() && std::memcmp(expected_.data(), from.data(), bytes()) == 0) {
    heap_->gpu.copy(memory_.data(), arrived_->data(), bytes());
  } else {
    heap_->gpu.upload(memory_.data(), from);
  }
}

void DeviceBuffer::read(std::span<std::byte> to) const {
  ensure(to.size() == bytes(), "the destination has another size than the buffer");
  if (!to.empty()) heap_->gpu.download(to, memory_.data());
}

void DeviceBuffer::expect(std::span<const std::byte> next) {
  if (next.empty() || next.size() != bytes()) return;
  if (!arrived_) arrived_.emplace(heap_, bytes(), "the next batch");
  expected_.clear();  // in case the upload fails
  heap_->gpu.upload_aside(arrived_->data(), next);
  expected_.assign(next.begin(), next.end());
}

}  // namespace einloom::cuda
