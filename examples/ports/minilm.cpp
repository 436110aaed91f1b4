// Runs, fine-tunes and exports sentence-transformers/all-MiniLM-L6-v2.
#include "minilm.h"

#include <nlohmann/json.hpp>

#include "command.h"

int main(int argc, char** argv) {
  using namespace ports;
  Command command("minilm",
                  "Embeds sentences, given as tokens [b t] that are padded with 0. train takes two "
                  "such arrays, whose rows are matching pairs.",
                  2e-5);

  return command.main(argc, argv, [&] {
    const nlohmann::json config = command.config();
    const MiniLm model{.vocabulary = config.at("vocab_size"),
                       .positions = config.at("max_position_embeddings"),
                       .width = config.at("hidden_size"),
                       .heads = config.at("num_attention_heads"),
                       .hidden = config.at("intermediate_size"),
                       .layers = config.at("num_hidden_layers"),
                       .hidden_dropout = config.at("hidden_dropout_prob"),
                       .attention_dropout = config.at("attention_probs_dropout_prob")};
    const Weights weights = command.load({.allow_unused = {"pooler.*"}});

    const auto embed = [&](Trace& t, Tensor tokens) { return model.embed(t, tokens); };
    if (command.verb == "run") {
      command.run(embed, weights, command.arrays({"tokens"}));
    } else if (command.verb == "train") {
      command.train([&](Trace& t, Tensor a, Tensor b) { return model.loss(t, a, b); }, weights,
                    command.arrays({"anchors", "positives"}));
    } else {
      const ExportInput tokens{"tokens", command.arrays({"tokens"})[0], "batch length"};
      command.ship({{"embed", embed, {tokens}, {"embeddings"}}}, weights,
                   {{"batch", 256}, {"length", model.positions}});
    }
  });
}
