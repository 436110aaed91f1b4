#include "command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

namespace ports {

using namespace einloom;

namespace {

void print_largest(std::span<const float> row) {
  std::vector<std::size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t count = std::min<std::size_t>(row.size(), 5);
  std::ranges::partial_sort(order, order.begin() + static_cast<std::ptrdiff_t>(count),
                            std::greater(), [&](std::size_t i) { return row[i]; });
  for (const std::size_t i : std::span(order).first(count))
    fmt::print("{:>6}: {:<8.4f}", i, row[i]);
  fmt::print("\n");
}

}  // namespace

Command::Command(const std::string& name, const std::string& description, double rate,
                 std::vector<std::string> verbs)
    : app(description, name), rate_(rate) {
  verbs.insert(verbs.end(), {"run", "train", "export"});
  app.option_defaults()->always_capture_default();
  app.add_option("verb", verb)->required()->check(CLI::IsMember(verbs));
  app.add_option("folder", folder, "The model as it was published")->required();
  app.add_option("files", files, "The inputs. An export is checked on them.")->required();
  app.add_option("-o,--output", output_, "An npy file (run), a weight file (train) or a folder");
  app.add_option("--weights", weights_, "Fine-tuned weights, in place of the folder's");
  app.add_option("--device", device_, "One of those that `einloom devices` lists");
  app.add_option("--record", capture_, "run: a capture to write on a ggml device, for `diff`");
  app.add_option("--batch", batch_, "train: the examples of a step");
  app.add_option("--epochs", epochs_, "train: the passes over the examples");
  app.add_option("--rate", rate_, "train: the learning rate");
  app.add_option("--type", type_, "export: how matrices are stored, such as q8_0");
  app.add_option("--ggml", ggml_, "export: the installed ggml to check on. By default, einloom's.");
}

int Command::main(int argc, char** argv, const std::function<void()>& job) {
  try {
    app.parse(argc, argv);
    if (output_.empty() && (verb == "train" || verb == "export"))
      throw CLI::RequiredError("--output");
    job();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const nlohmann::json::exception& error) {
    fmt::println(stderr, "{}: {} is not such a model: {}", app.get_name(), folder, error.what());
  } catch (const std::exception& error) {
    fmt::println(stderr, "{}: {}", app.get_name(), error.what());
  }
  return 2;
}

nlohmann::json Command::config() const {
  const Array text = load_text(folder + "/config.json");
  return nlohmann::json::parse(text.data<std::uint8_t>());
}

Weights Command::load(const LoadOptions& options) const {
  Weights weights(Device::open(device_));
  weights.load(weights_.empty() ? folder : weights_, options);
  return weights;
}

std::vector<Array> Command::arrays(const std::vector<std::string>& names) const {
  if (files.size() != names.size())
    throw Error(fmt::format("{} takes an npy file for each of: {}", verb, fmt::join(names, ", ")));
  std::vector<Array> loaded(files.size());
  std::ranges::transform(files, loaded.begin(), load_npy);
  return loaded;
}

void Command::run(Traced<Outputs> model, const Weights& weights,
                  const std::vector<Array>& inputs) const {
  if (!capture_.empty()) weights.device().record_next(capture_);
  const Array result = Program(std::move(model), weights)(inputs)[0];
  if (!output_.empty()) return save_npy(output_, result);
  const std::int64_t width = result.shape().back();
  for (std::int64_t start = 0; start < result.size(); start += width)
    print_largest(result.data<float>().subspan(start, width));
}

void Command::train(Traced<Loss> loss, const Weights& weights, std::vector<Array> data) const {
  const auto report = [](const StepReport& step) {
    fmt::println("step {}: loss {:.6f}", step.step, step.results.loss());
  };
  // A mistyped path should not cost a whole run.
  const std::filesystem::path parent = std::filesystem::absolute(output_).parent_path();
  if (!is_directory(parent)) throw Error(fmt::format("{}: no such folder", parent.string()));
  Trainer trainer(std::move(loss), weights, AdamW{.rate = rate_});
  trainer.fit(Dataset(std::move(data)),
              {.batch = batch_, .epochs = epochs_, .progress = false, .on_step = report});
  weights.save(output_);
}

void Command::ship(const std::vector<ExportFunction>& functions, const Weights& weights,
                   std::vector<ExportAxis> axes) const {
  const ExportOptions options{
      .name = app.get_name(), .type = type_, .axes = std::move(axes), .ggml = ggml_};
  fmt::print("{}", export_model(output_, functions, weights, options).text);
}

}  // namespace ports
