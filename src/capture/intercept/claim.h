// The seam between the intercepted calls and the two libraries that make them: the preloaded one
// and the one that a program links. Each of those defines `claim` and `is_watching`.
#pragma once

#include <memory>

#include "capture/recorder/compute.h"

namespace einloom::capture {

/// The right to record one graph. Its end completes the recording.
struct Claim {
  virtual ~Claim() = default;

  Job job;
};

/// Null if this compute is not to be recorded.
std::unique_ptr<Claim> claim(const ggml_cgraph* graph);

/// Whether a graph may still be recorded, so that it is worth keeping origins and weights.
bool is_watching();

/// Marks this thread as inside an intercepted call. ggml's functions call each other, and how many
/// of those calls can be seen depends on how it was built, so only the outermost counts.
class Nesting {
 public:
  Nesting() { ++depth(); }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth(); }

  bool is_outermost() const { return depth() == 1; }

 private:
  static int& depth() {
    thread_local int calls = 0;
    return calls;
  }
};

}  // namespace einloom::capture
