// A model's named tensors.
#pragma once

#include <einloom/array.h>
#include <einloom/device.h>

#include <functional>

#pragma GCC visibility push(default)
namespace einloom {

/// Options of `Weights`.
struct WeightsOptions {
  /// Decides the first values of the weights, and the random numbers of programs that use them.
  std::uint64_t seed = 0;
};

/// Options of `Weights::save`.
struct SaveOptions {
  /// Whether to write state as inference has left it. A KV cache then gives away the prompt.
  bool caches = false;
};

/// Gives tensors of a file other names, as `{"model.*", "*"}` or `{"*.gamma", "*.weight"}`.
struct RenameRule {
  /// A whole name, in which each `*` stands for any text.
  std::string from;
  /// The new name. Its first `*` is what the first of `from` stood for, and so on.
  std::string to;
};

/// Changes the values or the shape of tensors as they are loaded.
struct ConvertRule {
  /// A pattern for the names, after renaming.
  std::string names;
  /// Receives float and quantized tensors as f32, and returns what is loaded in their place.
  std::function<Array(const Array&)> function;
};

/// Options of `Weights::load`. A pattern is a whole name, with the shell's `*`, `?` and `[...]`.
/// One in `skip`, `rename` or `convert` that matches no tensor is an error.
struct LoadOptions {
  /// The same as `.allow_missing = {"*"}`, so a misspelt weight gets random values.
  bool partial = false;
  /// Whether to copy every tensor. Otherwise a device on the host uses the file's own pages until
  /// it writes to a tensor: the file may then be replaced or removed, but once it is changed in
  /// place, using such a tensor throws.
  bool copy = false;
  /// Patterns for the tensors to leave out, by their names in the file.
  std::vector<std::string> skip = {};
  /// Applied in order, each to the result of those before.
  std::vector<RenameRule> rename = {};
  /// Applied in order.
  std::vector<ConvertRule> convert = {};
  /// The float type that every new float or quantized tensor gets, in place of the file's.
  std::optional<DType> dtype = {};
  /// Patterns for the weights and state that the file may lack, such as a new head. They keep
  /// their values, or are initialized as usual.
  std::vector<std::string> allow_missing = {};
  /// Patterns for the tensors that the model need not use, by their names after renaming.
  std::vector<std::string> allow_unused = {};
};

/// The weights and state of a model, by name, in a device's memory. Each is created when a traced
/// function first asks for it, unless it was set or loaded before. Copies share the tensors.
class Weights {
 public:
  /// No weights yet.
  explicit Weights(const Device& device, const WeightsOptions& options = {});

  /// The device that holds them.
  Device device() const;
  /// All names, sorted.
  std::vector<std::string> names() const;
  /// Whether there is a tensor of this name.
  bool contains(std::string_view name) const;

  /// A copy of the values. Quantized ones are decoded to f32.
  Array get(std::string_view name) const;
  /// Creates the tensor with the type of `values`, or overwrites one that has their shape.
  void set(std::string_view name, const Array& values);

  /// Writes the weights and the state to a file, which is replaced whole or not at all. It is GGUF,
  /// unless the name ends in ".safetensors", which has quantized weights as f32.
  /// Inference leaves no trace in it, unless `caches`: a state that a `Program` has updated is
  /// written as it was last set, loaded or trained, and else left out. Of processes that train
  /// these weights together, only process 0 writes. Throws if a trained weight is not finite.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  /// Sets every tensor in a GGUF, safetensors or npy file, in the shards that an index lists, or in
  /// a folder of safetensors or npy files. New tensors keep the file's type, quantized ones too. If
  /// it throws, nothing has changed.
  ///
  /// These are errors, now or when a program is compiled: a weight that the file lacks; a state
  /// that it lacks, if the model never updates it or the file has an unused tensor of its shape;
  /// and a layer that is used in part, as "fc.weight" without "fc.bias".
  void load(const std::string& path, const LoadOptions& options = {});
  /// The loaded float tensors that no program or trainer has used so far, sorted, without those of
  /// `LoadOptions::allow_unused`. When the weights are destroyed, a warning on standard error names
  /// any that remain, if a program has used others.
  std::vector<std::string> unused() const;

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Store> store_;
};

}  // namespace einloom
#pragma GCC visibility pop
