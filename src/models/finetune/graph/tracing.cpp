// Adding a `LanguageModel` to a trace.
#include <algorithm>

#include "lift/graph.h"
#include "lift/layers.h"
#include "lift/rule.h"
#include "models/finetune/graph/language_model.h"

namespace einloom::models {

class LanguageModel::Tracer {
 public:
  /// For `tokens[b t]`.
  Tracer(const LanguageModel& model, const Tensor& tokens, const Packed& packed)
      : model_(model),
        builder_(Builder::of(tokens)),
        trace_(builder_.trace()),
        rows_(tokens.size(0)),
        width_(tokens.size(1)),
        graph_(model.graph_for(width_)),
        tensors_(link_tensors(graph_.tensors)),
        is_packed_(packed.positions.defined()),
        places_(positions_along(tokens, tokens.shape(), 1)),
        positions_(is_packed_ ? packed.positions : places_),
        tokens_(tokens) {
    if (model.is_literal_) return;
    model.sizes_->resize(tensors_, rows_, width_);
    if (is_packed_ && model.facts_.has_state) starts_ = positions_ == 0;

    // Out here they belong to no layer.
    std::map<Reach, Tensor> behind;  // how many earlier tokens of its sequence each token sees
    if (is_packed_) behind[Reach::all] = positions_;
    if (const std::int64_t window = model.window_; window > 0) {
      behind[Reach::window] = minimum(positions_, window - 1);
      behind[Reach::chunk] = positions_ - floor_divide(positions_, window) * window;
    }
    if (packed.prefixes.defined()) {
      mask_by_positions(packed.prefixes, behind);
    } else {
      for (const auto& [reach, count] : behind) first_keys_[reach] = places_ - count;
    }
  }

  Decoded decode() {
    const int product = graph_.output_product;
    const std::vector<int>& operands = graph_.tensors[product].sources;
    const Tensor hidden = lifted(0, product, operands[1]);
    Decoded decoded{reshape(hidden, {rows_, width_, -1}), leaf(operands[0])};
    if (product + 1 == std::ssize(tensors_)) return decoded;

    std::vector<std::string> weights;
    for (const GraphTensor& node : std::span(graph_.tensors).subspan(product + 1)) {
      for (const int source : node.sources) {
        if (source < 0 || kind_of(source) != Kind::weight) continue;
        weights.emplace_back(tensors_[source].name);
        decoded.tail.weights.push_back(leaf(source));
      }
    }
    decoded.tail.apply = [&model = model_, weights](Tensor rows, std::span<const Tensor> values) {
      const Call call(rows, "logits", Here::current());
      Tracer tail(model, literal(rows, 0, {DType::i32, {1, rows.size(0)}}), {});
      for (std::size_t i = 0; i < weights.size(); ++i) tail.weights_[weights[i]] = values[i];
      return tail.logits_of(rows);
    };
    return decoded;
  }

 private:
  using Kind = GraphTensor::Kind;

  int index_of(const ggml_tensor& tensor) const {
    return static_cast<int>(&tensor - tensors_.data());
  }
  Kind kind_of(int index) const { return graph_.tensors[index].kind; }

  /// Behind a shared prefix, the keys of a token are two runs, and places are no measure of
  /// distance.
  void mask_by_positions(const Tensor& prefixes, const std::map<Reach, Tensor>& behind) {
    ensure(!model_.facts_.has_state, "a state cannot go back to the end of a prefix");
    const auto of_query = [&](const Tensor& x) { return reshape(x, {rows_, 1, width_, 1}); };
    const auto of_key = [&](const Tensor& x) { return reshape(x, {rows_, 1, 1, width_}); };
    const Tensor prefix = reshape(prefixes, {rows_, 1, 1, 1}), key = of_key(places_);
    const Tensor is_own = key < prefix || key >= of_query(places_ - positions_) + prefix;
    distances_ = of_query(positions_) - of_key(positions_);
    for (const auto& [reach, count] : behind)
      masks_[reach] = where(is_own && distances_ <= of_query(count), 0.0, -INFINITY);
  }

  Tensor logits_of(const Tensor& product) {
    const int first = graph_.output_product, end = static_cast<int>(tensors_.size());
    tensors_[first].op = GGML_OP_NONE;
    std::ranges::fill(tensors_[first].src, nullptr);
    product_ = product;
    return reshape(lifted(first, end, end - 1), {product.size(0), -1});
  }

  /// Runs the nodes from `first` up to `end`.
  Tensor lifted(int first, int end, int result) {
    std::vector<ggml_tensor*> nodes;
    for (int i = first; i < end; ++i) {
      if (tensors_[i].op != GGML_OP_NONE) nodes.push_back(&tensors_[i]);
    }
    ggml_tensor* const last = &tensors_[result];
    const lift::Graph graph({&last, 1}, {.listed = nodes});
    const lift::Hooks hooks{
        std::bind_front(&Tracer::own_result, this),
        [this](const ggml_tensor& tensor) { return graph_.groups[index_of(tensor)]; }};
    const auto source = [&](int index) { return leaf(index_of(*graph.leaves()[index].tensor)); };
    return graph.lift(builder_, source, hooks).results[0];
  }

  Tensor leaf(int index) {
    if (index == graph_.output_product) return product_;
    const ggml_tensor& tensor = tensors_[index];
    const Type type = lift::stored_type(tensor).value_type();
    switch (kind_of(index)) {
      case Kind::weight:
        if (weights_.contains(tensor.name)) return weights_.at(tensor.name);
        return trace_.weight(tensor.name, model_.weight_shapes_.at(tensor.name), init::zeros);
      case Kind::constant: return trace_.constant(graph_.tensors[index].contents);
      case Kind::input:
        return graph_.inputs.at(index).trace(trace_, reshape(tokens_, {-1}),
                                             reshape(positions_, {-1}), type);
      default: return literal(builder_, 0, type);
    }
  }

  Tensor own_result(const ggml_tensor& tensor, const lift::Node& node,
                    std::span<const Tensor> sources) {
    const int index = index_of(tensor);
    const lift::Operands x(builder_, node, sources);
    if (kind_of(index) == Kind::attention) return attend(x, index);
    if (tensor.op == GGML_OP_ROPE) return slowed_rope(x, graph_.tensors[index].sources[2]);
    if (tensor.op == GGML_OP_GET_ROWS) {
      const auto input = graph_.inputs.find(index_of(*tensor.src[1]));
      const bool keeps_all = input != graph_.inputs.end() && input->second.counts_tokens();
      return keeps_all && type_of(x[0]) == node.type ? x[0] : Tensor();
    }
    return starts_.defined() ? lift::lift_recurrent(builder_, node, sources, starts_) : Tensor();
  }

  Tensor attend(const lift::Operands& x, int index) {
    const GraphTensor::Attention& facts = graph_.tensors[index].attention;
    // With latent attention, the values are the first channels of the keys.
    const auto heads = [&](const Tensor& all, std::int64_t count, std::int64_t channels) {
      return slice(reshape(all, {rows_, width_, count, -1}), 3, {0, channels});
    };
    const Shape& queries = x[0].shape();
    AttentionOptions options = lift::flash_options(x);
    options.causal = true;
    if (const double largest_bias = x.real(1); largest_bias > 0)
      options.slopes = reshape(lift::alibi_slopes(x, queries[1], largest_bias), {-1});
    const Reach reach = model_.reaches_.at(index);
    options.first_keys = first_keys_[reach];
    if (distances_.defined())
      options.mask = options.slopes.defined() ? masks_.at(reach) - distances_ : masks_.at(reach);
    const Tensor mixed = attention(heads(permute(x[0], {0, 2, 1, 3}), queries[1], queries[3]),
                                   heads(x[1], facts.key_heads, queries[3]),
                                   heads(x[2], facts.key_heads, x.shape()[3]), options);
    if (!facts.has_heads_first) return reshape(mixed, x.shape());
    return permute(reshape(mixed, {queries[0], queries[2], queries[1], -1}), {0, 2, 1, 3});
  }

  /// The composite takes factors that are known when it is traced.
  Tensor slowed_rope(const lift::Operands& x, int factors) const {
    const std::int64_t mode = x.integer(2), dimensions = x.integer(1);
    const bool is_plain = (mode == 0 || mode == GGML_ROPE_TYPE_NEOX) && x.real(7) == 0 &&
                          x.real(8) == 1 && x.integer(15) == 0;
    if (!is_plain || (factors < 0 ? x.real(6) == 1 : kind_of(factors) != Kind::constant)) return {};
    std::vector<double> divisors;
    if (factors >= 0) divisors = graph_.tensors[factors].contents.values();
    divisors.resize(dimensions / 2, 1);
    for (double& divisor : divisors) divisor /= x.real(6);
    return rope(x[0], {reshape(x.indices(1), {-1}), x.real(5), dimensions, mode == 0, divisors});
  }

  const LanguageModel& model_;
  Builder& builder_;
  Trace trace_;
  std::int64_t rows_, width_;
  const Graph& graph_;
  std::vector<ggml_tensor> tensors_;
  bool is_packed_;
  Tensor places_;  // in the row
  Tensor positions_, tokens_, starts_;
  std::map<Reach, Tensor> first_keys_, masks_;  // the masks are for shared prefixes
  Tensor distances_;
  // What a tail is given.
  Tensor product_;
  std::map<std::string, Tensor> weights_;
};

Decoder LanguageModel::decoder() const {
  return [this](Trace& /*t*/, Tensor tokens, const Packed& packed) {
    const Call call(tokens, "model", Here::current(), packed.positions);
    if (!is_literal_) return Tracer(*this, tokens, packed).decode();
    ensure(!packed.positions.defined(), "a literal model is not packed");
    Decoded decoded;
    std::vector<Tensor> rows;
    for (std::int64_t i = 0; i < tokens.size(0); ++i) {
      decoded = Tracer(*this, tokens[Slice{i, i + 1}], {}).decode();
      rows.push_back(decoded.hidden);
    }
    decoded.hidden = cat(rows, 0);
    return decoded;
  };
}

}  // namespace einloom::models
