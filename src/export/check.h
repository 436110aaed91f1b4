// Running the compiled export against the source program.
#pragma once

#include "export/c/interface.h"
#include "export/command.h"

namespace einloom::exporting {

/// The largest errors that an export may have.
struct Tolerance {
  double relative = 0;
  /// As "with f32 weights", and the option that sets `relative`.
  std::string weights, option;
  /// Rounded weights may change any integer, such as an argmax.
  bool covers_integers = true;
};

/// Calls of the source: each function on its examples, and then at its smallest and at other sizes.
class Check {
 public:
  /// Runs them. `doubtful` has more sizes for each function.
  Check(SourceModel& source, std::span<const Signature> signatures, const StoredTensors& tensors,
        std::span<const std::set<AxisSizes>> doubtful);

  /// The error of each result on the examples, and then that of the state, if there is any. Throws
  /// if the command fails, or if any error at any size is past the tolerance.
  std::vector<double> errors_of(const ExportedCommand& command, const Interface& interface,
                                const Tolerance& tolerance) const;
  /// The calls after the examples, as "decode at length = 1".
  std::vector<std::string> other_calls() const;

 private:
  struct Call {
    std::size_t function = 0;
    AxisSizes sizes;
    std::vector<Array> inputs, results;
    bool resets_first = false;
    /// All of them, after the last example and the last call.
    std::vector<Array> states;
  };

  void add_call(SourceModel& source, std::size_t function, const AxisSizes& sizes);
  std::string describe(const Call& call) const {
    return signatures_[call.function].describe(call.sizes);
  }
  void run(const ExportedCommand& command) const;

  std::span<const Signature> signatures_;
  std::vector<std::string> state_names_;
  std::vector<Call> calls_;  // the examples are the first
};

}  // namespace einloom::exporting
