// Noticing that a file was overwritten while weights lie in its pages.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/target.h"

namespace einloom {

/// Those of some buffers that lie in a file. The buffers must outlive it.
class MappedWeights {
 public:
  MappedWeights() = default;
  explicit MappedWeights(std::span<Buffer* const> buffers);

  /// Throws if one of them still lies in a file that has changed. Otherwise it allocates nothing.
  void require_unchanged() const;

 private:
  std::vector<const Buffer*> buffers_;  // by file
};

/// Calls `read`, which reads `buffer`. Throws if its file has changed by the end of that.
void read_unchanged(const Buffer& buffer, const std::function<void()>& read);

}  // namespace einloom
