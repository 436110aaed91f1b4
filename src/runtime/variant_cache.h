// The compiled programs of one function, for the input shapes that it has met most recently.
#pragma once

#include <algorithm>
#include <list>

#include "runtime/compiled.h"

namespace einloom {

/// A `Variant` has a member `compiled`.
template <class Variant>
class VariantCache {
 public:
  /// Null if none matches. Allocates nothing.
  template <class Predicate>
  Variant* find(const Predicate& matches) {
    const auto found = std::ranges::find_if(variants_, matches);
    if (found == variants_.end()) return nullptr;
    variants_.splice(variants_.begin(), variants_, found);
    return &variants_.front();
  }

  /// Drops the least recently used ones that no longer fit.
  Variant& add(Variant variant) {
    bytes_ += variant.compiled.own_bytes();
    variants_.push_front(std::move(variant));
    while (variants_.size() > most || (bytes_ > most_bytes && variants_.size() > fewest)) {
      bytes_ -= variants_.back().compiled.own_bytes();
      variants_.pop_back();
    }
    return variants_.front();
  }

 private:
  // An epoch needs a whole and a short batch, in training and in evaluation.
  static constexpr std::size_t fewest = 4;
  static constexpr std::size_t most = 128;
  static constexpr std::size_t most_bytes = std::size_t{512} << 20;

  std::list<Variant> variants_;  // the latest first
  std::size_t bytes_ = 0;
};

}  // namespace einloom
