// How much rounding a correct kernel may do. docs/checking.md has this as a table.
#pragma once

#include "inspect/referee/operation.h"

namespace einloom::inspect {

inline constexpr double largest_f16 = 65504;

/// The error of rounding a value to some format, as a standard deviation.
struct Rounding {
  double relative = 0;
  /// What even the smallest values may lose.
  double absolute = 0;

  double variance(double value) const {
    return relative * relative * value * value + absolute * absolute;
  }
};

/// An element is wrong when it is this many standard deviations from the float64 value.
inline constexpr double deviations_allowed = 8;
/// With `Precision::capped`, or when it is off by this share of the result's largest magnitude.
inline constexpr double largest_excused_share = 1.0 / 6;
/// A result with fewer elements can be small by chance, and has no such cap.
inline constexpr std::int64_t fewest_capped_elements = 64;

struct Precision {
  /// The op only moves elements, so none of the roundings below applies.
  bool exact = false;
  /// It ran on the CPU, whose conversions between types are known to the bit.
  bool on_host = false;
  bool capped = false;
  /// A source is uncertain, since the device never showed it.
  bool inherits = false;
  /// Fusion may have left elements of the result unwritten.
  bool may_skip = false;

  Rounding sources;
  Rounding result;
  /// Of each elementwise step.
  Rounding step;
  /// Of the two factors of a matrix product.
  Rounding factors;
  /// Of each addition in a sum, in the op's last matrix product, and in any product before it.
  Rounding sums, products, inner_products;
  /// The last product's additions may all round the same way, as when they drop small terms.
  bool drifts = false;

  /// The source that may be quantized, in blocks of `quantized_block`, or -1.
  int quantized_source = -1;
  std::int64_t quantized_block = 0;
  /// The steps from 0 to the largest magnitude of a block.
  double quantized_steps = 127;
};

/// Whether the back end that ggml calls `device` computes on the CPU.
bool is_host(std::string_view device);

/// True for products, convolutions and attention.
bool multiplies_matrices(std::string_view op);

/// For `operation` on the back end that ggml calls `device`.
Precision precision_of(const Operation& operation, std::string_view device);

}  // namespace einloom::inspect
