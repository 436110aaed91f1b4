// How large the values inside an op get, computed in f32 from its recorded inputs. Elements that
// are not finite count as zero.
#pragma once

#include "inspect/referee/operation.h"

namespace einloom::inspect::headroom {

/// Two magnitudes of a running sum.
struct Peak {
  /// The largest that it reaches when its terms are added in order.
  double in_order = 0;
  /// No order of the additions exceeds this.
  double bound = 0;
};

struct Extremes {
  double lowest = 0, highest = 0;
  bool all_finite = true;

  double magnitude() const { return std::max(highest, -lowest); }
};

Extremes extremes_of(const View& view);

/// The largest magnitude of a sum of `length` neighbours in a row, which holds whole such blocks.
double largest_block_sum(const View& view, std::int64_t length);

/// Over the dot products of a MUL_MAT or MUL_MAT_ID.
Peak product_peak(const Operation& operation);

struct AttentionPeaks {
  /// Of the dot products of scaled queries and keys.
  Peak scores;
  /// Of the sum of weighted values, before it is divided by the sum of the weights.
  Peak values;
};

/// Of a FLASH_ATTN_EXT.
AttentionPeaks attention_peaks(const Operation& operation);

}  // namespace einloom::inspect::headroom
