// From moshi.cpp's calls to the ggml nodes that they make. No function of ggml sees them.
#pragma once

#include <functional>

#include "capture/moshi/entries.h"

namespace einloom::capture::moshi {

/// Gives a tensor's elements in logical order.
using Elements = std::function<std::vector<std::byte>()>;

struct Translation {
  GraphRecord graph;
  /// For each tensor, or empty. The value of tensor `i` has the id `i + 1`.
  std::vector<Elements> elements;
};

/// `stored` gives the elements of an entry that has a value.
Translation translate(const std::vector<Entry>& entries,
                      const std::function<Elements(const Entry&)>& stored);

}  // namespace einloom::capture::moshi
