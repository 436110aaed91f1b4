// The work that a GPU is asked for, described in the terms of the library that does it.
#pragma once

#include <einloom/types.h>

#include <cstddef>
#include <span>
#include <string>

namespace einloom::cuda {

/// Work that is ready to run on any operands of the right layout.
class Routine {
 public:
  virtual ~Routine() = default;

  /// If it is not 0, one more operand follows the others: this much memory to work in.
  virtual std::size_t workspace_bytes() const { return 0; }
  /// Adds the work to the graph that is being recorded.
  virtual void enqueue(std::span<void* const> operands) = 0;
};

/// A function in CUDA C++ whose parameters are the operands, on a grid of one dimension.
struct Kernel {
  std::string name;  // equal names mean equal sources
  std::string source;
  std::int64_t blocks = 1;
  int threads = 1;
  std::size_t shared_bytes = 0;  // of `shared_floats()`
};

/// A batch of column-major matrices, as they lie in memory. Distances are in elements.
struct Matrix {
  DType dtype = DType::f32;
  std::int64_t rows = 0, columns = 0, leading = 0, batch_stride = 0;
  std::uint32_t alignment = 256;  // of each matrix's start, in bytes
  bool transposed = false;        // in the product

  bool operator==(const Matrix&) const = default;
};

/// cuBLASLt's d = a b + addend, summed in f32. The operands are a, b, d and the addend, if any,
/// which has the type and the alignment of d.
struct Product {
  enum class Addend { none, column, matrix };
  /// cuBLASLt's kernels put the batch on a grid's last axis, which has no more blocks.
  static constexpr std::int64_t largest_batch = 65535;

  Matrix a, b, d;
  std::int64_t batch = 1;
  Addend addend = Addend::none;
  bool tf32 = false;

  bool operator==(const Product&) const = default;
};

/// A tensor of cuDNN's. It starts on a multiple of 16 bytes, and all its strides are positive.
struct Strided {
  Shape shape, strides;

  bool operator==(const Strided&) const = default;
};

/// cuDNN's cross-correlation or one of its gradients, with two or three spatial axes. The operands
/// are x, w and y, all channels-last, whichever of them is computed.
struct Convolution {
  enum class Result { y, x, w };

  Result result = Result::y;
  DType dtype = DType::f32;
  bool tf32 = false;
  Strided x, w, y;
  Shape stride, padding, dilation;

  bool operator==(const Convolution&) const = default;
};

/// cuDNN's attention on bf16 `[b h t d]`. The operands are q, k, v, out and the f32 logsumexp. For
/// the gradient there follow those of out, q, k and v.
struct FusedAttention {
  bool gradient = false;
  bool causal = false;  // query i sees the keys up to i
  /// Whether the gradient may add to that of q in any order. If not, it keeps all the scores.
  bool uses_atomics = false;
  /// If it is not 0, the examples are sequences of any length up to t, with this many tokens at
  /// most. More operands follow: the i32 lengths for q and for k, and for each tensor the b + 1
  /// i64 offsets that take the place of its first stride.
  std::int64_t packed_tokens = 0;
  float scale = 1;
  Strided q, k, v, out;   // out's gradient lies as out does
  Strided logsumexp;      // `[b h t 1]`
  Strided d_q, d_k, d_v;  // only for the gradient

  bool operator==(const FusedAttention&) const = default;
};

}  // namespace einloom::cuda
