// Captures made by hand, so that a test chooses every name, group and value.
#pragma once

#include <ggml.h>

#include "capture/writer.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {

/// Markup, quotes, escapes, a control character and broken UTF-8, for every format written.
inline const std::string hostile_name =
    "</script><img src=x onerror=document.title='run'><!--\"];a->b\\N&amp;@CONTENT@\n\xff\\";
/// As it must be shown.
inline const std::string hostile_name_shown =
    R"(</script><img src=x onerror=document.title='run'><!--"];a->b\N&amp;@CONTENT@\n\xff\)";

/// A graph of f32[8 4] tensors.
class Sketch {
 public:
  /// The groups of the nodes that are added next.
  std::vector<std::string> groups;
  capture::GraphRecord graph{.ggml_version = ggml_version(), .ggml_commit = ggml_commit()};
  capture::RunRecord run;

  /// Holds 0, 1, 2 and so on. These return the new tensor.
  int leaf(const std::string& name);
  int negate(int source, const std::string& name = "");
  int add(int first, int second, const std::string& name = "");
  /// Layers of three nodes, "layer 0" and so on, on top of a leaf. The last is "out-N".
  void layers(int count);
  /// Changes one element of a node's result, but not what later nodes read.
  void spoil(int node, int element, float value);

  /// Returns the path of a capture, which lasts as long as this.
  std::string save();
  /// A path beside that capture.
  std::string path(const std::string& name) const { return folder_ / name; }

 private:
  int node(const std::string& op, const std::vector<int>& sources, const std::string& name,
           std::vector<float> value);

  TemporaryFolder folder_;
  /// For each tensor: what its readers get, and what its node is said to have given.
  std::vector<std::vector<float>> values_, results_;
};

/// Runs the `einloom` command.
Finished run_einloom(std::vector<std::string> words);

}  // namespace einloom::testing
