// The operations of a fused loop. Each handles one tile: up to a thousand points, held as arrays of
// 32-bit lanes that stay in the first-level cache. Floats are f32 there, and all else is i32.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "ir/op.h"

namespace einloom::cpu {

/// Where a tile's points lie in memory: runs of equal length and stride, in elements.
struct Runs {
  std::int64_t length = 1;
  std::int64_t stride = 1;
  std::vector<std::int64_t> starts = {0};
  /// If the runs are too short or too sparse for whole vectors: where each point lies, counted from
  /// the `lowest`, since a gather takes no negative index.
  std::vector<std::int32_t> places;
  std::int64_t lowest = 0;
  bool coincide = false;  // whether there are several, which all start at the same place

  bool is_contiguous() const { return stride == 1 && starts.size() == 1; }
};

inline constexpr int most_operands = 4;

/// How often a value changes: never, from row to row, or from point to point.
enum class Level { uniform, row, point };

class TileArguments;
using TileFunction = void (*)(TileArguments);

/// An operation whose places are numbers in `Tile::pointers`.
struct TileCall {
  TileFunction function = nullptr;
  int length = 1;  // more if the function also does the calls that follow
  Level level = Level::point;
  int out = 0;
  std::array<int, most_operands> in{};
  std::array<std::int64_t, most_operands> mask{};
  // Of its stream, if it has one.
  int stream = 0;
  const Runs* runs = nullptr;
  std::int64_t first = 0;  // the offset in its buffer
};

struct Tile {
  std::byte* const* pointers;
  const std::int64_t* offsets;         // of each stream
  std::array<std::int64_t, 3> counts;  // of points, by `Level`
  std::int64_t row_length;
};

/// A function looks up only what it needs, which counts on a tile of a few vectors.
class TileArguments {
 public:
  TileArguments(const TileCall* call, const Tile* tile) : call_(call), tile_(tile) {}

  template <class T>
  T* out() const {
    return reinterpret_cast<T*>(tile_->pointers[call_->out]);
  }
  template <class T>
  const T* in(std::size_t operand) const {
    return reinterpret_cast<const T*>(tile_->pointers[call_->in[operand]]);
  }
  /// Point i of an input is at `i & mask`, so with 0 its first stands for all.
  std::int64_t mask(std::size_t operand) const { return call_->mask[operand]; }
  /// The points in `out`; for a store, in the first input.
  std::int64_t count() const { return tile_->counts[static_cast<int>(call_->level)]; }
  /// Of what touches memory.
  const Runs& runs() const { return *call_->runs; }
  /// The counter's value at the first point.
  std::int64_t first() const { return call_->first + tile_->offsets[call_->stream]; }
  /// Of what reduces or spreads rows.
  std::int64_t row_length() const { return tile_->row_length; }
  /// Those of the call that comes so many later.
  TileArguments later(int calls) const { return {call_ + calls, tile_}; }

 private:
  const TileCall* call_;
  const Tile* tile_;
};

enum class Conversion {
  int_to_float,
  float_to_int,
  int_to_bool,
  float_to_bool,
  // Between f32 and the bits of a half-precision float.
  encode_f16,
  decode_f16,
  encode_bf16,
  decode_bf16,
};

/// Chains of operations that are common enough to have a function of their own.
enum class Compound {
  relu_of_sum,        // relu(a + b)
  choice_by_less,     // where(a < b, c, d), of floats a and b and any c and d
  quotient_by_root,   // a / (sqrt(b) + c)
  bounded_by_square,  // where(a * a < b, a, c), with uniform b and c
  weighted_square,    // a * b + c * d * d, with uniform a and c
};

struct MemoryFunctions {
  /// Each is indexed by `ir::Combine`.
  struct Reductions {
    std::array<TileFunction, 4> reduce;      // one point of `out` for each row of `in[0]`
    std::array<TileFunction, 4> accumulate;  // merges `in[0]` into the doubles at `out`
  };

  std::array<TileFunction, 3> load;   // from `in[0]`, zero-extending elements of 1, 2 and 4 bytes
  std::array<TileFunction, 3> store;  // to `out`, likewise
  TileFunction counter;               // each point's offset, plus `first`
  TileFunction spread;                // repeats each point of `in[0]` along a row
  Reductions of_floats, of_ints;
  TileFunction accumulate_squares;  // adds those of the floats `in[0]` to one double for each run
};

// Each gives the version for this processor.

TileFunction scalar_function(ir::Scalar scalar, DType operand_type);
/// An addition, subtraction or multiplication of floats. An operand that is a product comes as its
/// two factors, and at least one is.
TileFunction function_of_products(ir::Scalar scalar, std::array<bool, 2> is_product);
TileFunction compound_function(Compound compound);
/// AdamW's update: two weighted sums of the same gradient, the second of its square, their
/// `quotient_by_root`, and a weighted difference with that. If it `guards`, the gradient's
/// `accumulate_squares` and `bounded_by_square` come first.
TileFunction adamw_function(bool guards);
TileFunction conversion_function(Conversion conversion);
MemoryFunctions memory_functions();

}  // namespace einloom::cpu
