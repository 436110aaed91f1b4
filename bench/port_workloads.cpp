#include "port_workloads.h"

#include "../examples/ports/minilm.h"
#include "../examples/ports/resnet.h"
#include "../examples/ports/whisper.h"
#include "hashed_arrays.h"

namespace bench {
namespace {

using namespace einloom;

template <class Model>
Workload fine_tuning(const Model& model, const Device& device,
                     const std::function<Batch(std::uint32_t)>& make_batch) {
  const auto loss = [model](Trace& t, Tensor x, Tensor y) { return model.loss(t, x, y); };
  Weights weights(device);
  Workload workload{Trainer(loss, weights, AdamW{.rate = 2e-5, .weight_decay = 0.01})};
  for (std::uint32_t i = 0; i < batch_count; ++i) workload.batches.push_back(make_batch(i));
  workload.trainer.evaluate(workload.batches[0].inputs, workload.batches[0].labels);  // names them
  hash_by_name(weights);
  for (const std::string& name : weights.names()) workload.parameters += weights.get(name).size();
  return workload;
}

/// Rows of 32 tokens, of which the last 0 to 7 are padding.
Array sentences(std::int64_t rows, std::uint32_t seed) {
  constexpr std::int64_t length = 32;
  Array tokens = integers({rows, length}, seed, ports::MiniLm().vocabulary);
  for (std::int64_t row = 0; row < rows; ++row)
    std::ranges::fill(tokens.data<std::int32_t>().subspan(row * length, length).last(row % 8), 0);
  return tokens;
}

}  // namespace

const std::vector<std::string>& port_names() {
  static const std::vector<std::string> names = {"resnet18", "minilm", "whisper-tiny"};
  return names;
}

Workload make_port_workload(const std::string& name, const Device& device, const Scale& scale) {
  if (name == "resnet18") {
    return fine_tuning(ports::Resnet(), device, [batch = 8 * scale.batch](std::uint32_t i) {
      return Batch{uniform({batch, 3, 224, 224}, input_seed + i),
                   integers({batch}, label_seed + i, 1000)};
    });
  }
  if (name == "minilm") {
    // Dropout's random numbers are not PyTorch's, and the losses have to be.
    const ports::MiniLm model{
        .layers = 6 * scale.layers, .hidden_dropout = 0, .attention_dropout = 0};
    return fine_tuning(model, device, [pairs = 8 * scale.batch](std::uint32_t i) {
      return Batch{sentences(pairs, input_seed + i), sentences(pairs, label_seed + i)};
    });
  }
  const ports::Whisper model{.encoder_layers = 4 * scale.layers,
                             .decoder_layers = 4 * scale.layers};
  return fine_tuning(model, device, [&](std::uint32_t i) {
    return Batch{uniform({scale.batch, model.mels, 2 * model.audio_positions}, input_seed + i),
                 integers({scale.batch, 64}, label_seed + i, model.vocabulary)};
  });
}

}  // namespace bench
