// A model's named tensors.
#pragma once

#include <einloom/array.h>
#include <einloom/device.h>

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

/// Options of `Weights::load`.
struct LoadOptions {
  /// Whether the file may lack some of the model's weights, such as those of a new last layer.
  bool partial = false;
  /// Whether to copy every tensor. Otherwise a device on the host uses the file's own pages until
  /// it writes to a tensor: the file may then be replaced or removed, but once it is changed in
  /// place, using such a tensor throws.
  bool copy = false;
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

  /// Writes the weights and the state to a GGUF file, which is replaced whole or not at all.
  /// Inference leaves no trace in it, unless `caches`: a state that a `Program` has updated is
  /// written as it was last set, loaded or trained, and else left out. Of processes that train
  /// these weights together, only process 0 writes. Throws if a trained weight is not finite.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  /// Sets every tensor in a file from `save`, a checkpoint, or any GGUF or safetensors file.
  /// New tensors keep the file's type, quantized ones too. If it throws, nothing has changed.
  /// Unless `partial`, a weight that the file lacks is an error, now or when a program asks for it.
  /// So is a state, if the model never updates it or the file has an unused tensor of its shape.
  void load(const std::string& path, const LoadOptions& options = {});

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Store> store_;
};

}  // namespace einloom
#pragma GCC visibility pop
