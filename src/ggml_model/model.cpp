// A lifted graph with its leaves in `Weights`.
#include <einloom/ggml_model.h>

#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/error.h"
#include "lift/graph.h"
#include "ops/adapters.h"
#include "ops/primitives.h"
#include "runtime/store.h"

namespace einloom::ggml {
namespace {

std::string quoted(const ggml_tensor* tensor) {
  return fmt::format("{:?}", std::string_view(tensor->name));
}

Shape shape_of(const ggml_tensor* tensor) {
  Shape shape(tensor->ne, tensor->ne + ggml_n_dims(tensor));
  std::ranges::reverse(shape);
  return shape;
}

void check_leaves(const Call& call, std::string_view role, std::span<ggml_tensor* const> tensors) {
  for (const ggml_tensor* tensor : tensors) {
    if (tensor == nullptr) call.fail("one of the {}s is null", role);
    if (tensor->op != GGML_OP_NONE || tensor->view_src != nullptr) {
      call.fail("the {} {} is a view or the result of an op. Name the tensor that it comes from",
                role, quoted(tensor));
    }
    if (std::ranges::count(tensors, tensor) > 1) {
      call.fail("the {} {} is named twice", role, quoted(tensor));
    }
  }
}

lift::Graph graph_of(const Call& call, ggml_tensor* output, const ModelOptions& options) {
  if (output == nullptr) call.fail("the output is null");
  check_leaves(call, "input", options.inputs);
  lift::GraphOptions graph_options{.order = options.graph};
  if (options.parameters) {
    check_leaves(call, "parameter", *options.parameters);
    graph_options.parameters = *options.parameters;
  }
  return lift::Graph({&output, 1}, graph_options);
}

/// The ops that lead to `tensor`, and their shapes. Their parameters are left out, since ggml's
/// versions lay them out differently.
Fingerprint outline_of(const ggml_tensor* tensor,
                       std::map<const ggml_tensor*, Fingerprint>& known) {
  if (const auto found = known.find(tensor); found != known.end()) return found->second;
  Fingerprint outline(std::string_view(ggml_op_desc(tensor)), shape_of(tensor));
  for (const ggml_tensor* source : tensor->src) {
    // A cast is its own second source.
    if (source != nullptr && source != tensor) outline.add(outline_of(source, known));
  }
  return known[tensor] = outline;
}

/// `x` with its first example repeated until there are `batch`. Zeros might have no finite
/// gradient, which even a weight of 0 would not hide.
Tensor filled_up(Tensor x, std::int64_t batch) {
  Shape missing = x.shape();
  missing[0] = batch - missing[0];
  return missing[0] == 0 ? x : cat({x, expand(slice(x, 0, {0, 1}), missing)}, 0);
}

}  // namespace

class Model::State {
 public:
  State(const Call& call, ggml_tensor* output, const Device& device, const ModelOptions& options)
      : weights(device, {.seed = options.seed}),
        graph_(graph_of(call, output, options)),
        inputs_(options.inputs),
        batch_(options.batch),
        output_shape_(shape_of(output)) {
    check_roles(call, options);
    name_leaves();
    std::map<const ggml_tensor*, Fingerprint> known;
    outline = outline_of(output, known);
    // A first trace finds what is in the way, before any data is copied.
    Builder& builder = call.builder();
    graph_.lift(builder, [&](int index) { return builder.argument(type_of_leaf(index)); });
    if (batch_) split_off_batch(call);
    for (int index = 0; index < std::ssize(names_); ++index) {
      if (!names_[index].empty()) create(call, index);
    }
  }

  Tensor trace(const Call& call, const std::vector<Tensor>& given) const {
    if (given.size() != inputs_.size()) {
      call.fail("the model has {} inputs, but was given {}", inputs_.size(), given.size());
    }
    Builder& builder = call.builder();
    for (const std::string& name : names_) {
      if (name.empty() || !builder.would_create(name)) continue;
      call.fail("these Weights lack the leaf {:?}. Use the model's own, from weights()", name);
    }
    const std::int64_t examples = count_examples(call, given);
    const auto source = [&](int index) {
      const auto input = std::ranges::find(inputs_, graph_.leaves()[index].tensor);
      if (input == inputs_.end()) return declared(builder, index);
      return fitted(call, given[input - inputs_.begin()], index);
    };
    const lift::Lifted lifted = graph_.lift(builder, source);
    for (int index = 0; index < std::ssize(names_); ++index) {
      if (names_[index].empty() || graph_.leaves()[index].is_parameter) continue;
      if (!lifted.written[index].defined()) continue;
      builder.update(declared(builder, index), lifted.written[index]);
    }
    Tensor output = reshape(lifted.results[0], output_shape_);
    return batch_ ? slice(output, 0, {0, examples}) : output;
  }

  const std::string& name_of(const ggml_tensor* tensor) const {
    const auto leaf = std::ranges::find(graph_.leaves(), tensor, &lift::Leaf::tensor);
    if (leaf == graph_.leaves().end() || names_[leaf - graph_.leaves().begin()].empty()) {
      fail("Model: {} is not among the leaves that the model holds",
           tensor == nullptr ? "null" : quoted(tensor));
    }
    return names_[leaf - graph_.leaves().begin()];
  }

  Buffer& buffer(const std::string& name) const {
    return *Access::store(weights).find(name)->buffer;
  }

  void copy_to_ggml() const {
    for (const auto& [name, entry] : Access::store(weights).entries()) {
      if (!is_adapter_name(name) || std::ranges::count(names_, name) > 0) continue;
      fail(
          "Model: copy_to_ggml would leave out what the LoRA adapters have learned, as {:?}, since "
          "the ggml graph has no tensors for them. Keep them with save_adapters",
          name);
    }
    for (std::size_t index = 0; index < names_.size(); ++index) {
      const lift::Leaf& leaf = graph_.leaves()[index];
      const bool changes = leaf.is_parameter || leaf.is_written;
      if (!changes || ggml_is_quantized(leaf.tensor->type) || names_[index].empty()) continue;
      lift::write_leaf(*leaf.tensor, buffer(names_[index]).to_array());
    }
  }

  Weights weights;
  Fingerprint outline;

 private:
  Type type_of_leaf(int index) const {
    return lift::stored_type(*graph_.leaves()[index].tensor).value_type();
  }

  void check_roles(const Call& call, const ModelOptions& options) const {
    const auto find = [&](std::string_view role, const ggml_tensor* tensor) {
      const auto leaf = std::ranges::find(graph_.leaves(), tensor, &lift::Leaf::tensor);
      if (leaf == graph_.leaves().end() || !leaf->is_read) {
        call.fail("the graph does not read the {} {}", role, quoted(tensor));
      }
      return *leaf;
    };
    for (const ggml_tensor* input : inputs_) {
      if (find("input", input).is_parameter) {
        call.fail("{} is both an input and a parameter", quoted(input));
      }
    }
    for (const ggml_tensor* parameter : options.parameters.value_or(std::vector<ggml_tensor*>())) {
      find("parameter", parameter);
    }
    for (const lift::Leaf& leaf : graph_.leaves()) {
      if (leaf.is_parameter && lift::value_type(leaf.tensor->type) == DType::i32) {
        call.fail("the parameter {} is {}, and integers have no gradient", quoted(leaf.tensor),
                  ggml_type_name(leaf.tensor->type));
      }
    }
  }

  /// A leaf that has no data and is written is scratch memory, and starts each call as zeros.
  bool is_held(const lift::Leaf& leaf) const {
    if (std::ranges::count(inputs_, leaf.tensor) > 0) return false;
    if (leaf.is_written && !leaf.is_parameter) return leaf.tensor->data != nullptr;
    return leaf.is_read;
  }

  void name_leaves() {
    std::map<std::string_view, int> uses;
    for (const lift::Leaf& leaf : graph_.leaves()) ++uses[leaf.tensor->name];
    for (const lift::Leaf& leaf : graph_.leaves()) {
      std::string name = lift::has_own_name(*leaf.tensor) ? leaf.tensor->name : "leaf";
      if (name == "leaf" || uses[leaf.tensor->name] > 1) {
        do {
          name += fmt::format(".{}", names_.size());
        } while (uses.contains(name));
      }
      names_.push_back(is_held(leaf) ? name : "");
    }
  }

  void split_off_batch(const Call& call) {
    if (inputs_.empty() || *batch_ < 1) call.fail("a batch needs inputs and at least one example");
    for (const ggml_tensor* input : inputs_) {
      if (ggml_nelements(input) % *batch_ == 0) continue;
      call.fail("the input {} is {}, which does not divide into a batch of {}", quoted(input),
                to_text(shape_of(input)), *batch_);
    }
    if (output_shape_[0] == *batch_) return;
    if (output_shape_[0] % *batch_ != 0) {
      call.fail("the output is {}, whose first axis does not divide into a batch of {}",
                to_text(output_shape_), *batch_);
    }
    output_shape_[0] /= *batch_;
    output_shape_.insert(output_shape_.begin(), *batch_);
  }

  void create(const Call& call, int index) {
    const ggml_tensor& tensor = *graph_.leaves()[index].tensor;
    if (tensor.data == nullptr && !ggml_is_empty(&tensor)) {
      call.fail("the leaf {:?}, {}, has no data. Allocate and set it, or name it among the inputs",
                names_[index], to_text(type_of_leaf(index)));
    }
    Access::store(weights).create(names_[index], lift::stored_type(tensor),
                                  lift::read_leaf(tensor).bytes());
  }

  Tensor declared(Builder& builder, int index) const {
    if (names_[index].empty()) return literal(builder, 0, type_of_leaf(index));
    const bool is_weight = graph_.leaves()[index].is_parameter;
    Tensor leaf = builder.declare(is_weight ? ir::Role::weight : ir::Role::state, names_[index],
                                  type_of_leaf(index), {});
    return is_weight && builder.adapters() != nullptr
               ? builder.adapters()->adapt(names_[index], leaf)
               : leaf;
  }

  /// With `batch`, how many examples each input has.
  std::int64_t count_examples(const Call& call, const std::vector<Tensor>& given) const {
    for (const Tensor& input : given) call.check(input);
    if (!batch_) return 0;
    const auto rows = [](const Tensor& x) { return x.rank() == 0 ? 1 : x.shape()[0]; };
    for (const Tensor& input : given) {
      if (input.rank() > 0 && rows(input) == rows(given[0]) && rows(input) > 0 &&
          rows(input) <= *batch_) {
        continue;
      }
      call.fail("each input must start with the same 1 to {} examples, but one is {}", *batch_,
                to_text(input));
    }
    return rows(given[0]);
  }

  Tensor fitted(const Call& call, const Tensor& given, int index) const {
    const Type wanted = type_of_leaf(index);
    const Tensor x = batch_ ? filled_up(given, *batch_) : given;
    const bool truncates = is_float(x.dtype()) && !is_float(wanted.dtype);
    if (type_of(x).elements() != wanted.elements() || truncates) {
      call.fail("the input {} is {}, but was given {}{}", quoted(graph_.leaves()[index].tensor),
                to_text(wanted), to_text(given),
                batch_ || truncates ? "" : ". For a shorter batch, set ModelOptions::batch");
    }
    return x.as(wanted.dtype);
  }

  lift::Graph graph_;
  std::vector<ggml_tensor*> inputs_;
  std::optional<std::int64_t> batch_;
  Shape output_shape_;
  std::vector<std::string> names_;  // of each leaf, or empty if the model does not hold it
};

Model::Model(ggml_tensor* output, const Device& device, const ModelOptions& options, Here here) {
  const auto builder = std::make_shared<Builder>(TraceOptions{.training = true});
  state_ = std::make_shared<State>(Call(*builder, "Model", here), output, device, options);
}

Weights Model::weights() const { return state_->weights; }

std::string Model::name_of(const ggml_tensor* leaf) const { return state_->name_of(leaf); }

Tensor Model::operator()(Trace& trace, const std::vector<Tensor>& inputs, Here here) const {
  const Tensor any = trace.full({}, 0, DType::f32, here);  // for its builder
  return state_->trace(Call(any, "Model", here, inputs, state_->outline), inputs);
}

void Model::copy_to_ggml() const { state_->copy_to_ggml(); }

void Model::copy_from_ggml(const ggml_tensor* leaf) {
  Store::Entry& entry = Access::store(state_->weights).at(state_->name_of(leaf));
  entry.buffer->write(lift::read_leaf(*leaf).bytes());
  entry.overwritten_by(Store::Source::set);
}

}  // namespace einloom::ggml
