// Trains a small convolutional network on Fashion-MNIST, or on any images in MNIST's files.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>

using namespace einloom;

namespace {

Tensor convolve_and_pool(Trace& t, Tensor x, std::int64_t stage, std::int64_t channels) {
  const Group group = t.group("stage", stage);
  Tensor kernel = t.weight("kernel", {channels, x.size(1), 3, 3}, init::he);
  Tensor bias = t.weight("bias", {channels}, init::zeros);
  return max_pool(relu(convolution(x, kernel, bias, {.padding = 1})), 2);
}

Tensor dense(Trace& t, std::string_view name, Tensor x, std::int64_t outputs) {
  const Group group = t.group(name);
  x = dot("b [c...], d [c...] -> b d", x, t.weight("weight", init::glorot), axis("d", outputs));
  return add("b d, d", x, t.weight("bias", init::zeros));
}

Tensor classify(Trace& t, Tensor images) {
  Tensor x = id("b h w -> b 1 h w", images / 255.0);
  x = convolve_and_pool(t, x, 1, 32);
  x = convolve_and_pool(t, x, 2, 64);
  x = relu(dense(t, "hidden", id("b c h w -> b (h w c)", x), 128));
  return dense(t, "output", dropout(x, 0.2), 10);
}

Loss loss(Trace& t, Tensor images, Tensor labels) {
  return cross_entropy_loss(classify(t, images), labels);
}

Dataset load(const std::string& folder, const std::string& part) {
  return Dataset::from_idx({fmt::format("{}/{}-images-idx3-ubyte.gz", folder, part),
                            fmt::format("{}/{}-labels-idx1-ubyte.gz", folder, part)});
}

void print_epoch(const EpochReport& report) {
  fmt::println("epoch {}   loss {:.3f}   validation loss {:.3f}   validation accuracy {:.1f}%",
               report.epoch, report.training.loss(), report.validation.loss(),
               100 * report.validation.accuracy());
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string output = "fashion-mnist.gguf";
  std::string device = "cpu";
  std::int64_t epochs = 3;
  FitOptions options{.batch = 128, .validation_split = 0.05, .on_epoch = print_epoch};
  CLI::App app("Trains a convolutional network on Fashion-MNIST.", "fashion-mnist");
  app.option_defaults()->always_capture_default();
  app.add_option("folder", folder,
                 "With the four .gz files, as Debian's dataset-fashion-mnist installs them");
  app.add_option("-o,--output", output, "The GGUF file to save the weights in");
  app.add_option("--device", device, "One of those that `einloom devices` lists");
  app.add_option("--epochs", epochs)->check(CLI::Range(1, 1000));
  app.add_option("--checkpoint", options.checkpoint,
                 "A file to resume from and to keep up to date");
  app.add_option("--log", options.log, "A CSV file for a row on each step");
  try {
    app.parse(argc, argv);
    const Dataset training = load(folder, "train");
    const Dataset test = load(folder, "t10k");

    const Weights weights(Device::open(device), {.seed = 1});
    const std::int64_t steps = epochs * (training.size() / options.batch + 1);
    Trainer trainer(loss, weights,
                    AdamW{.rate = cosine_decay(3e-3, {.steps = steps, .warm_up = steps / 20})});
    options.epochs = epochs;
    trainer.fit(training, options);
    weights.save(output);

    const Results results = trainer.evaluate(test, {.batch = options.batch});
    fmt::println("test accuracy {:.2f}% ± {:.2f} on {} images; saved {}", 100 * results.accuracy(),
                 100 * results.accuracy_uncertainty(), results.count(), output);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Error& error) {
    fmt::println(stderr, "fashion-mnist: {}", error.what());
    return 2;
  }
}
