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
  FastFormat format_;
  const std::byte* blocks_;
  float* values_;
  std::int64_t count_;  // of blocks
};

class EncodedGather final : public Kernel {
 public:
  EncodedGather(const plan::Call& call, const Environment& environment)
      : table_(call.inputs[0]),
        indices_(call.inputs[1]),
        format_(fast_format(call.encoding)),
        blocks_(environment.addresses[table_.buffer]),
        index_data_(environment.address<std::int32_t>(indices_)),
        result_(environment.address<float>(call.results[0])) {
    divide(element_count(indices_.shape), 4.0 * element_count(call.results[0].shape),
           environment.threads);
  }

  void run(Share share) override {
    const std::int64_t width = table_.shape[2];
    const Range mine = share.of(element_count(indices_.shape));
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      const std::int64_t batch = i / indices_.shape[1];
      const std::int32_t index =
          index_data_[batch * indices_.strides[0] + i % indices_.shape[1] * indices_.strides[1]];
      if (index >= 0 && index < table_.shape[1]) {
        const std::int64_t first =
            table_.offset + batch * table_.strides[0] + index * table_.strides[1];
        format_.decode(blocks_ + first / format_.block_values * format_.block_bytes,
                       result_ + i * width, width);
      } else {
        std::fill_n(result_ + i * width, width, 0.0F);
      }
    }
  }

 private:
  plan::View table_, indices_;
  FastFormat format_;
  const std::byte* blocks_;
  const std::int32_t* index_data_;
  float* result_;
};

}  // namespace

KernelPtr make_encoded_gather(const plan::Call& call, const Environment& environment) {
  return std::make_unique<EncodedGather>(call, environment);
}

KernelPtr make_random(const plan::Call& call, const Environment& environment) {
  return std::make_unique<RandomKernel>(call, environment);
}

KernelPtr make_dequantize(const plan::Call& call, const Environment& environment) {
  return std::make_unique<DequantizeKernel>(call, environment);
}

}  // namespace einloom::cpu
