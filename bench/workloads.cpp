#include "workloads.h"

#include <cmath>
#include <numeric>

namespace bench {
namespace {

using namespace einloom;

constexpr std::uint32_t batch_count = 16;

std::uint32_t hash(std::uint32_t index, std::uint32_t seed) {
  std::uint32_t x = index + seed * 0x9E3779B9;
  x = (x ^ (x >> 16)) * 0x7FEB352D;
  x = (x ^ (x >> 15)) * 0x846CA68B;
  return x ^ (x >> 16);
}

Array uniform(const Shape& shape, std::uint32_t seed, float bound = 1) {
  Array array(DType::f32, shape);
  std::uint32_t index = 0;
  for (float& value : array.data<float>()) {
    value = (static_cast<float>(hash(index++, seed) >> 8) * 0x1p-23F - 1) * bound;
  }
  return array;
}

Array integers(const Shape& shape, std::uint32_t seed, std::uint32_t limit) {
  Array array(DType::i32, shape);
  std::uint32_t index = 0;
  for (std::int32_t& value : array.data<std::int32_t>())
    value = static_cast<std::int32_t>(hash(index++, seed) % limit);
  return array;
}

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
    return Batch{uniform(shape, 1000 + i), integers({shape[0]}, 2000 + i, 10)};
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

Workload cnn(const Device& device) {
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
  return parameters.train(loss, ten_classes({128, 1, 28, 28}));
}

struct Transformer {
  std::int64_t layers, width, heads, length, hidden;
  std::int64_t batch = 8, vocabulary = 256;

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
    return Batch{integers(shape, 1000 + i, model.vocabulary),
                 integers(shape, 2000 + i, model.vocabulary)};
  });
}

}  // namespace

double Workload::step() {
  const Batch& batch = batches[trainer.steps() % batch_count];
  return trainer.step(batch.inputs, batch.labels).loss();
}

const std::vector<std::string>& workload_names() {
  static const std::vector<std::string> names = {"mlp-tiny", "mlp", "cnn", "gpt", "gpt-85m"};
  return names;
}

Workload make_workload(const std::string& name, const Device& device) {
  if (name == "mlp-tiny") return mlp(device, 32, {64, 64, 10});
  if (name == "mlp") return mlp(device, 128, {784, 512, 512, 10});
  if (name == "cnn") return cnn(device);
  if (name == "gpt-85m")
    return gpt(device, {.layers = 12, .width = 768, .heads = 12, .length = 512, .hidden = 2048});
  return gpt(device, {.layers = 4, .width = 256, .heads = 4, .length = 128, .hidden = 704});
}

}  // namespace bench
