// The command line that the three ports share: PROGRAM VERB FOLDER FILES...
#pragma once

#include <einloom/einloom.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json_fwd.hpp>

namespace ports {

class Command {
 public:
  /// `verbs` are those beside run, train and export. `rate` is the default learning rate.
  Command(const std::string& name, const std::string& description, double rate,
          std::vector<std::string> verbs = {});

  /// Parses the arguments and calls `job`. Returns the exit status.
  int main(int argc, char** argv, const std::function<void()>& job);

  /// The folder's config.json.
  nlohmann::json config() const;
  /// The folder's weights, or those of --weights.
  einloom::Weights load(const einloom::LoadOptions& options = {}) const;
  /// The arrays in the files, which must be one for each of `names`.
  std::vector<einloom::Array> arrays(const std::vector<std::string>& names) const;

  /// Runs `model`, and saves its result or else prints the largest values of each row.
  void run(einloom::Traced<einloom::Outputs> model, const einloom::Weights& weights,
           const std::vector<einloom::Array>& inputs) const;
  /// Fine-tunes with AdamW, prints each step's loss and saves the weights.
  void train(einloom::Traced<einloom::Loss> loss, const einloom::Weights& weights,
             std::vector<einloom::Array> data) const;
  /// Writes the folder for plain ggml, and prints the report.
  void ship(const std::vector<einloom::ExportFunction>& functions, const einloom::Weights& weights,
            std::vector<einloom::ExportAxis> axes) const;

  CLI::App app;
  std::string verb, folder;
  std::vector<std::string> files;

 private:
  std::string weights_, output_, capture_, ggml_, device_ = "cpu", type_ = "f16";
  std::int64_t batch_ = 16, epochs_ = 1;
  double rate_;
};

}  // namespace ports
