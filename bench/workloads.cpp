#include "workloads.h"

#include <cmath>
#include <numeric>

#include "hashed_arrays.h"

namespace bench {
namespace {

using namespace einloom;

/// Weights whose seeds are their places in the order of creation.
class Parameters {
 public:
  explicit Parameters(const Device& device) : weights_(device) {}

  void random(const std::string& name, const Shape& shape, std::int64_t fan_in) {
    add(name, uniform(shape, created_ + 1, static_cast<float>(1 / std::sqrt(fan_in))));
  }
  void matrix(const std::string& name, std::int64_t out, std::int64_t in) {
    random(name, {out, in}, in);
  }
  void ones(const std::string& name, std::int64_t size) {
    add(name, Array({size}, std::vector<float>(size, 1)));
  }
  /// A weight `[out in kernel...]`, then its bias.
  void layer(const std::string& name, const Shape& shape) {
    const std::int64_t fan_in =
        std::reduce(shape.begin() + 1, shape.end(), std::int64_t{1}, std::multiplies());
    random(name + ".weight", shape, fan_in);
    random(name + ".bias", {shape[0]}, fan_in);
  }

  /// A norm's scale, then its bias.
  void norm(const std::string& name, std::int64_t size) {
    ones(name + ".weight", size);
    random(name + ".bias", {size}, size);
  }

  Workload train(Traced<Loss> loss, const std::function<Batch(std::uint32_t)>& make_batch) const {
    Workload workload{Trainer(std::move(loss), weights_, AdamW{.rate = 1e-3, .weight_decay = 0.01}),
                      {},
                      elements_};
    for (std::uint32_t i = 0; i < batch_count; ++i) workload.batches.push_back(make_batch(i));
    return workload;
  }

 private:
  void add(const std::string& name, const Array& values) {
    weights_.set(name, values);
    elements_ += values.size();
    ++created_;
  }

  Weights weights_;
  std::uint32_t created_ = 0;
  std::int64_t elements_ = 0;
};

/// A weight that `Parameters` has set, so that the initializer has no effect.
TensorFactory stored(Trace& t, std::string_view name) { return t.weight(name, init::zeros); }

Tensor dense(Trace& t, std::int64_t index, Tensor x, std::int64_t outputs) {
  const Group group = t.group("dense", index);
  return add("b d, d", dot("b [c...], d [c...] -> b d", x, stored(t, "weight"), axis("d", outputs)),
             stored(t, "bias"));
}

Tensor mean_cross_entropy(Tensor logits, Tensor labels) {
  return mean(cross_entropy("... [k], ... -> ...", logits, labels));
}

std::function<Batch(std::uint32_t)> ten_classes(const Shape& shape) {
  return [shape](std::uint32_t i) {
    return Batch{uniform(shape, input_seed + i), integers({shape[0]}, label_seed + i, 10)};
  };
}

Workload mlp(const Device& device, std::int64_t batch, const Shape& widths) {
  Parameters parameters(device);
  for (std::size_t i = 1; i < widths.size(); ++i)
    parameters.layer("dense." + std::to_string(i), {widths[i], widths[i - 1]});
  const auto loss = [widths](Trace& t, Tensor x, Tensor labels) {
    for (int i = 1; i < widths.size(); ++i) x = dense(t, i, i > 1 ? relu(x) : x, widths[i]);
    return mean_cross_entropy(x, labels);
  };
  return parameters.train(loss, ten_classes({batch, widths[0]}));
}

Workload cnn(const Device& device, std::int64_t batch) {
  Parameters parameters(device);
  parameters.layer("convolution.1", {16, 1, 3, 3});
  parameters.layer("convolution.2", {32, 16, 3, 3});
  parameters.layer("dense.3", {10, 32, 7, 7});
  const auto loss = [](Trace& t, Tensor x, Tensor labels) {
    for (const std::int64_t stage : {1, 2}) {
      const Group group = t.group("convolution", stage);
      const std::int64_t channels = 16 * stage;
      x = convolution(x, stored(t, "weight")({channels, x.size(1), 3, 3}),
                      stored(t, "bias")({channels}), {.padding = 1});
      x = max_pool(relu(x), 2);
    }
    return mean_cross_entropy(dense(t, 3, x, 10), labels);
  };
  return parameters.train(loss, ten_classes({batch, 1, 28, 28}));
}

struct Transformer {
  std::int64_t batch, layers, width, heads, length, hidden;
  std::int64_t vocabulary = 256;

  Tensor operator()(Trace& t, Tensor tokens, Tensor labels) const {
    const auto norm = [&](std::string_view name, Tensor x) {
      return rms_norm(x, stored(t, name)({width}));
    };
    const auto project = [&](std::string_view name, Tensor x, std::int64_t outputs) {
      return dot("b t [c], d [c] -> b t d", x, stored(t, name), axis("d", outputs));
    };
    Tensor x = embedding(tokens, stored(t, "embedding")({vocabulary, width}));
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const Group block = t.group("block", layer);
      Tensor y = norm("norm1", x);
      const auto split = [&](std::string_view name) {
        return id("b t (h d) -> b t h d", project(name, y, width), axis("h", heads));
      };
      Tensor q = rope(split("q"));
      Tensor k = rope(split("k"));
      x = x + project("o",
                      id("b t h d -> b t (h d)", attention(q, k, split("v"), {.causal = true})),
                      width);
      y = norm("norm2", x);
      Tensor gate = silu(project("gate", y, hidden));
      x = x + project("down", gate * project("up", y, hidden), width);
    }
    return mean_cross_entropy(project("head", norm("norm", x), vocabulary), labels);
  }
};

Workload gpt(const Device& device, const Transformer& model) {
  Parameters parameters(device);
  parameters.random("embedding", {model.vocabulary, model.width}, 1);
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    const std::string block = "block." + std::to_string(layer) + ".";
    parameters.ones(block + "norm1", model.width);
    for (const char* name : {"q", "k", "v", "o"})
      parameters.matrix(block + name, model.width, model.width);
    parameters.ones(block + "norm2", model.width);
    for (const char* name : {"gate", "up"})
      parameters.matrix(block + name, model.hidden, model.width);
    parameters.matrix(block + "down", model.width, model.hidden);
  }
  parameters.ones("norm", model.width);
  parameters.matrix("head", model.vocabulary, model.width);
  return parameters.train(model, [&](std::uint32_t i) {
    const Shape shape = {model.batch, model.length};
    return Batch{integers(shape, input_seed + i, model.vocabulary),
                 integers(shape, label_seed + i, model.vocabulary)};
  });
}

struct VisionTransformer {
  std::int64_t batch, layers;
  std::int64_t side = 35, patch = 5, width = 150, heads = 5, hidden = 413;

  std::int64_t patches() const { return (side / patch) * (side / patch); }

  Tensor operator()(Trace& t, Tensor images, Tensor labels) const {
    const auto norm = [&](std::string_view name, Tensor x) {
      const Group group = t.group(name);
      return layer_norm(x, stored(t, "weight")({width}), stored(t, "bias")({width}));
    };
    const auto project = [&](std::string_view name, Tensor x, std::int64_t outputs) {
      const Group group = t.group(name);
      return linear(x, stored(t, "weight")({outputs, x.size(-1)}), stored(t, "bias")({outputs}));
    };
    Tensor x = id("b c (h p) (w q) -> b (h w) (c p q)", images, axis("p", patch), axis("q", patch));
    x = cat({expand(stored(t, "token")({1, 1, width}), {batch, 1, width}),
             project("patches", x, width)},
            1);
    x = x + stored(t, "positions")({patches() + 1, width});
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const Group block = t.group("block", layer);
      const Tensor y = norm("norm1", x);
      const auto split = [&](std::string_view name) {
        return id("b t (h d) -> b t h d", project(name, y, width), axis("h", heads));
      };
      const Tensor q = split("q");
      const Tensor k = split("k");
      x = x + project("o", id("b t h d -> b t (h d)", attention(q, k, split("v"))), width);
      x = x + project("down", gelu(project("up", norm("norm2", x), hidden)), width);
    }
    return mean_cross_entropy(project("head", norm("norm", x[{Slice{}, 0}]), 10), labels);
  }
};

Workload vit(const Device& device, const VisionTransformer& model) {
  Parameters parameters(device);
  parameters.layer("patches", {model.width, 3 * model.patch * model.patch});
  parameters.random("token", {1, 1, model.width}, model.width);
  parameters.random("positions", {model.patches() + 1, model.width}, model.width);
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    const std::string block = "block." + std::to_string(layer) + ".";
    parameters.norm(block + "norm1", model.width);
    for (const char* name : {"q", "k", "v", "o"})
      parameters.layer(block + name, {model.width, model.width});
    parameters.norm(block + "norm2", model.width);
    parameters.layer(block + "up", {model.hidden, model.width});
    parameters.layer(block + "down", {model.width, model.hidden});
  }
  parameters.norm("norm", model.width);
  parameters.layer("head", {10, model.width});
  return parameters.train(model, ten_classes({model.batch, 3, model.side, model.side}));
}

/// Images of 45×45 shrink to 23×23, 12×12 and a code, and grow back.
Workload autoencoder(const Device& device, std::int64_t batch) {
  static constexpr std::array<std::int64_t, 3> channels = {3, 21, 43};
  constexpr std::int64_t code = 67;
  Parameters parameters(device);
  for (const int stage : {1, 2}) {
    parameters.layer("encoder." + std::to_string(stage),
                     {channels[stage], channels[stage - 1], 3, 3});
  }
  parameters.layer("dense.1", {code, channels[2], 12, 12});
  parameters.layer("dense.2", {channels[2] * 12 * 12, code});
  for (const int stage : {2, 1}) {
    const std::string name = "decoder." + std::to_string(stage);
    parameters.random(name + ".weight", {channels[stage], channels[stage - 1], 3, 3},
                      channels[stage]);
    parameters.random(name + ".bias", {channels[stage - 1]}, channels[stage]);
  }
  const auto loss = [](Trace& t, Tensor x, Tensor targets) {
    const ConvolutionOptions halving{.stride = 2, .padding = 1};
    for (const int stage : {1, 2}) {
      const Group group = t.group("encoder", stage);
      x = relu(convolution(x, stored(t, "weight")({channels[stage], channels[stage - 1], 3, 3}),
                           stored(t, "bias")({channels[stage]}), halving));
    }
    x = reshape(dense(t, 2, tanh(dense(t, 1, x, code)), channels[2] * 12 * 12), x.shape());
    for (const int stage : {2, 1}) {
      const Group group = t.group("decoder", stage);
      x = transposed_convolution(relu(x),
                                 stored(t, "weight")({channels[stage], channels[stage - 1], 3, 3}),
                                 stored(t, "bias")({channels[stage - 1]}), halving);
    }
    return mean(pow(tanh(x) - targets, 2));
  };
  return parameters.train(loss, [&](std::uint32_t i) {
    const Array images = uniform({batch, channels[0], 45, 45}, input_seed + i);
    return Batch{images, images};
  });
}

}  // namespace

double Workload::step() {
  const Batch& batch = batches[trainer.steps() % batch_count];
  return trainer.step(batch.inputs, batch.labels).loss();
}

const std::vector<std::string>& workload_names() {
  static const std::vector<std::string> names = {"mlp-tiny", "mlp",         "cnn",    "gpt",
                                                 "vit",      "autoencoder", "gpt-85m"};
  return names;
}

Workload make_workload(const std::string& name, const Device& device, const Scale& scale) {
  if (name == "mlp-tiny") return mlp(device, 32 * scale.batch, {64, 64, 10});
  if (name == "mlp") return mlp(device, 128 * scale.batch, {784, 512, 512, 10});
  if (name == "cnn") return cnn(device, 128 * scale.batch);
  if (name == "vit") return vit(device, {.batch = 19 * scale.batch, .layers = 3 * scale.layers});
  if (name == "autoencoder") return autoencoder(device, 37 * scale.batch);
  const bool is_large = name == "gpt-85m";
  return gpt(device, {.batch = 8 * scale.batch,
                      .layers = (is_large ? 12 : 4) * scale.layers,
                      .width = is_large ? 768 : 256,
                      .heads = is_large ? 12 : 4,
                      .length = is_large ? 512 : 128,
                      .hidden = is_large ? 2048 : 704});
}

}  // namespace bench
