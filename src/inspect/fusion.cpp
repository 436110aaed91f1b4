#include "inspect/fusion.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "capture/model_files.h"
#include "capture/printable.h"
#include "capture/selection.h"

namespace einloom::inspect {

bool is_recorded_by_op(const capture::GraphRecord& graph) {
  std::map<std::optional<std::int64_t>, bool> left_out_by_layer;
  for (const capture::NodeRecord& node : graph.nodes) {
    const capture::TensorRecord& tensor = graph.tensors[node.tensor];
    const bool is_left_out = node.state == capture::NodeState::left_out;
    if (computes_nothing(tensor) || (!is_left_out && node.state != capture::NodeState::finished))
      continue;
    if (left_out_by_layer.try_emplace(layer_of(tensor), is_left_out).first->second != is_left_out)
      return true;
  }
  return false;
}

std::vector<std::string> fusion_commands(const std::string& path, std::set<std::string> backends,
                                         const std::string& ggml, const std::string& choice) {
  if (backends.erase("unknown") > 0 || backends.empty()) backends.insert("CPU");
  if (backends.contains("BLAS")) backends.erase("CPU");  // its replay has the CPU beside it
  std::string options = ggml.empty() ? "" : " --ggml " + shell_word(ggml);
  if (!choice.empty()) options.append(" ").append(choice);
  for (const std::string& model : capture::offered_models())
    options.append(" --model ").append(shell_word(model));
  std::vector<std::string> commands;
  commands.reserve(backends.size());
  for (const std::string& backend : backends) {
    commands.push_back(fmt::format("einloom check {} --device {}{}", shell_word(path),
                                   shell_word("ggml:" + backend), options));
  }
  return commands;
}

std::string list_commands(std::string_view heading, std::span<const std::string> commands) {
  if (commands.empty()) return "";
  std::string text = fmt::format("{}\n", heading);
  for (const std::string& command : commands)
    text += fmt::format("  {}\n", capture::printable(command));
  return text;
}

}  // namespace einloom::inspect
