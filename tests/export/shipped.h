// An exported folder, built and run as its user would.
#pragma once

#include <einloom/einloom.h>

#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {

/// The install that the exports are built on: that in EINLOOM_TEST_GGML, or else einloom's own.
std::string ggml_prefix();
/// Those of its devices that the tests run on: the CPU, and lavapipe if it is there.
std::vector<std::string> ggml_device_names();

Device source_device();
/// `export_model`, checked on that install.
ExportReport ship(const std::string& folder, const std::vector<ExportFunction>& functions,
                  const Weights& weights, ExportOptions options = {});

double relative_error(const Array& actual, const Array& expected);
std::size_t count_of(std::string_view text, std::string_view part);

class Shipped {
 public:
  /// Compiles the folder's command, with warnings as errors.
  Shipped(const std::string& folder, const std::string& name);

  /// The path of a new npy file with these values.
  std::string input(const Array& values);
  /// A path for a result.
  std::string output() { return files_ / ("out" + std::to_string(count_++) + ".npy"); }
  Finished run(const std::vector<std::string>& steps, const std::string& device = "CPU") const;
  /// The only result of one call, which has the type and shape of `like`.
  Array call(const std::string& function, const std::vector<Array>& inputs, const Array& like,
             const std::string& device = "CPU");
  static Array read(const std::string& path, const Array& like);

 private:
  TemporaryFolder files_;
  std::string model_;
  int count_ = 0;
};

}  // namespace einloom::testing
