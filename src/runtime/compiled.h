// A graph that is ready to run.
#pragma once

#include <functional>

#include "runtime/mapped_weights.h"
#include "runtime/target.h"

namespace einloom {

/// The graph as `target` receives it: simplified, with the composites that it declines replaced.
ir::Graph lower_for(const Target& target, const ir::Graph& traced);

using InputArrays = std::span<const Array* const>;

/// The types with which to trace a function of these arrays. Devices have no i64.
std::vector<Type> argument_types(InputArrays arrays);
/// Whether `argument_types` would give `types`. Allocates nothing.
bool have_types(InputArrays arrays, std::span<const Type> types);

/// A graph compiled for a target, with buffers of its own for the arguments, the random key and
/// the outputs. After its first run, only `explain` allocates.
class Compiled {
 public:
  /// Gives the buffer of a weight or a state, which must outlive the `Compiled`.
  using Locate = std::function<Buffer&(const ir::Input&)>;

  Compiled(const ir::Graph& traced, std::shared_ptr<Target> target, const Locate& locate);

  /// Fills the first arguments. Throws if an i64 does not fit i32.
  void upload(InputArrays arrays);
  Buffer& argument(std::size_t index) { return *arguments_.at(index); }
  /// Does nothing if the graph draws no random numbers.
  void set_random_key(std::uint64_t key);
  /// Throws if a file that holds weights has been overwritten.
  void run();
  std::size_t output_count() const { return outputs_.size(); }
  const Buffer& output(std::size_t index) const { return *outputs_.at(index); }
  /// The value of an output that is one f32.
  double scalar(std::size_t index) const;
  /// The size of the buffers for the arguments and the outputs.
  std::size_t own_bytes() const;

  /// The graph, then what the device made of it.
  std::string explain() const;

 private:
  std::shared_ptr<Target> target_;
  std::string graph_text_;  // a fifth of the size of the graph
  std::vector<std::unique_ptr<Buffer>> arguments_, outputs_;
  std::unique_ptr<Buffer> random_key_;
  MappedWeights mapped_;
  std::unique_ptr<Executable> executable_;
  std::vector<std::int32_t> narrowed_;
  bool has_run_ = false;
};

}  // namespace einloom
