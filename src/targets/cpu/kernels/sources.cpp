// The kernels that fill a tensor: from a random key, or from quantized blocks.
#include "base/random.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/products/decoder.h"

namespace einloom::cpu {
namespace {

class RandomKernel final : public Kernel {
 public:
  RandomKernel(const plan::Call& call, const Environment& environment)
      : key_(environment.address<std::uint32_t>(call.inputs[0])),
        values_(environment.address<float>(call.results[0])),
        count_(element_count(call.results[0].shape)),
        stream_(std::get<ir::RandomStream>(call.attributes).stream) {
    divide(count_, 20 * static_cast<double>(count_), environment.threads);
  }

  void run(Share share) override {
    const std::uint64_t key = random_bits(key_[0] | std::uint64_t{key_[1]} << 32, stream_);
    const Range mine = share.of(count_);
    for (std::int64_t i = mine.begin; i < mine.end; ++i) values_[i] = random_uniform(key, i);
  }

 private:
  const std::uint32_t* key_;
  float* values_;
  std::int64_t count_;
  int stream_;
};

class DequantizeKernel final : public Kernel {
 public:
  DequantizeKernel(const plan::Call& call, const Environment& environment)
      : format_(fast_format(std::get<ir::Quantized>(call.attributes).format)),
        blocks_(environment.address(call.inputs[0])),
        values_(environment.address<float>(call.results[0])),
        count_(element_count(call.results[0].shape) / format_.block_values) {
    divide(count_, 10 * static_cast<double>(count_ * format_.block_values), environment.threads);
  }

  void run(Share share) override {
    const Range mine = share.of(count_);
    format_.decode(blocks_ + mine.begin * format_.block_bytes,
                   values_ + mine.begin * format_.block_values,
                   (mine.end - mine.begin) * format_.block_values);
  }

 private:
  QuantizedFormat format_;
  const std::byte* blocks_;
  float* values_;
  std::int64_t count_;  // of blocks
};

}  // namespace

KernelPtr make_random(const plan::Call& call, const Environment& environment) {
  return std::make_unique<RandomKernel>(call, environment);
}

KernelPtr make_dequantize(const plan::Call& call, const Environment& environment) {
  return std::make_unique<DequantizeKernel>(call, environment);
}

}  // namespace einloom::cpu
