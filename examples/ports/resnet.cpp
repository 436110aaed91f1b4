// Runs, fine-tunes and exports timm/resnet18.a1_in1k.
#include "resnet.h"

#include <nlohmann/json.hpp>

#include "command.h"

int main(int argc, char** argv) {
  using namespace ports;
  Command command("resnet",
                  "Classifies normalized images [b 3 h w] with ResNet-18. train also takes their "
                  "labels [b].",
                  1e-4);
  std::int64_t new_classes = 0;
  command.app.add_option("--new-head", new_classes, "train: start a head for this many classes")
      ->check(CLI::Range(1, 1'000'000));

  return command.main(argc, argv, [&] {
    if (new_classes > 0 && command.verb != "train") throw Error("--new-head is only for train");
    Resnet model{.features = command.config().at("num_features")};
    LoadOptions options;
    if (new_classes > 0) options = {.skip = {"fc.*"}, .allow_missing = {"fc.*"}};
    const Weights weights = command.load(options);
    model.classes = new_classes > 0 ? new_classes : weights.get("fc.bias").size();

    const auto classify = [&](Trace& t, Tensor images) { return model.classify(t, images); };
    if (command.verb == "run") {
      command.run(classify, weights, command.arrays({"images"}));
    } else if (command.verb == "train") {
      command.train([&](Trace& t, Tensor x, Tensor labels) { return model.loss(t, x, labels); },
                    weights, command.arrays({"images", "labels"}));
    } else {
      const ExportInput images{"images", command.arrays({"images"})[0], "batch _ height width"};
      command.ship({{"classify", classify, {images}, {"logits"}}}, weights,
                   {{.name = "batch", .max = 64},
                    {.name = "height", .max = 1024, .min = 32, .multiple = 32},
                    {.name = "width", .max = 1024, .min = 32, .multiple = 32}});
    }
  });
}
