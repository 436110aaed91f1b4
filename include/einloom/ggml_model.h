// A model that is written in ggml's own calls, as a function that einloom can train:
//
//   einloom::ggml::Model model(logits, Device::open("cpu"), {.inputs = {images}});
//   const auto loss = [&](Trace& t, Tensor x, Tensor labels) {
//     return cross_entropy_loss(model(t, {x}), labels);
//   };
//   Trainer(loss, model.weights()).fit(data, {.batch = 128});
//   model.copy_to_ggml();
//
// docs/ggml.md is the guide.
#pragma once

#include <einloom/trace.h>
#include <einloom/weights.h>

struct ggml_cgraph;
struct ggml_tensor;  // NOLINT(readability-identifier-naming)

#pragma GCC visibility push(default)
namespace einloom::ggml {

/// Options of `Model`.
struct ModelOptions {
  /// The leaves that a call supplies, in the order of its tensors. They need no data.
  std::vector<ggml_tensor*> inputs;
  /// The leaves to train or, as quantized ones can only be, to adapt with LoRA. By default, those
  /// that `ggml_set_param` has marked.
  std::optional<std::vector<ggml_tensor*>> parameters;
  /// Its nodes run first and in its order, as writes to a cache need.
  ggml_cgraph* graph = nullptr;
  /// How many examples the graph has, if they are independent and lie along the outermost axis of
  /// each input and of the output. A call may then have fewer, as a dataset's last batch does.
  OptionalWholeNumber batch;
  /// As in `WeightsOptions`.
  std::uint64_t seed = 0;
};

/// The ggml graph that ends in one tensor. Its tensors must outlive the model. Copies are the same
/// model.
class Model {
 public:
  /// Copies the leaves other than the inputs to `device`. Throws one `Error` that lists every op
  /// that is in the way.
  Model(ggml_tensor* output, const Device& device, const ModelOptions& options = {},
        Here here = Here::current());

  /// The parameters as weights and the other leaves as state, under their ggml names.
  Weights weights() const;
  /// The name of a leaf in `weights()`. One without a name of its own is numbered, as "leaf.3".
  std::string name_of(const ggml_tensor* leaf) const;

  /// Adds the graph to a trace that uses `weights()`: other `Weights` must have its leaves. Each
  /// input may have any shape with the elements of its leaf. The output has the axes of `ne` in
  /// reverse, without leading ones of size 1; with `batch`, its first axis is the examples'.
  Tensor operator()(Trace& trace, const std::vector<Tensor>& inputs,
                    Here here = Here::current()) const;

  /// Writes the parameters, and the leaves that the graph writes, into their ggml tensors.
  /// Throws if the weights have LoRA adapters, for which the graph has no tensors.
  void copy_to_ggml() const;
  /// Reads a leaf again after the program has changed it.
  void copy_from_ggml(const ggml_tensor* leaf);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace einloom::ggml
#pragma GCC visibility pop
