#include "targets/ggml/splicing/c_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "base/ggml_types.h"
#include "capture/recorder/describe.h"
#include "ggml_ops/printer.h"
#include "targets/ggml/host.h"

namespace einloom::ggml_target {
namespace {

using ggml_ops::c_comment;

/// A record lacks the pointers of a custom op.
std::string host_op_text(const ggml_tensor* tensor, const capture::TensorRecord& record,
                         const std::string& name, std::span<const std::string> names) {
  std::vector<std::string> sources;
  sources.reserve(record.sources.size());
  for (const int source : record.sources) sources.push_back(names[source]);
  const std::string call = fmt::format(
      "ggml_custom_4d(ctx, {}, {}, {}_sources, {}, einloom_host_op, GGML_N_TASKS_MAX, "
      "(void *) {:?})",
      type_constant(tensor->type), fmt::join(record.ne, ", "), name, sources.size(),
      kernel_of(tensor));
  return fmt::format("  struct ggml_tensor * {}_sources[] = {{{}}};\n{}", name,
                     fmt::join(sources, ", "), ggml_ops::c_declaration(record, name, call));
}

std::string preamble(std::span<const EmittedNode> steps) {
  std::string text = "#include <math.h>\n#include <ggml.h>\n\n";
  const auto is_custom = [](const EmittedNode& step) { return step.tensor->op == GGML_OP_CUSTOM; };
  if (std::ranges::none_of(steps, is_custom)) return text;
  return text +
         "// In libeinloom.\n#ifdef __cplusplus\nextern \"C\"\n#endif\n"
         "void einloom_host_op(struct ggml_tensor *, int, int, void *);\n\n";
}

}  // namespace

std::string to_c_text(std::string_view name, std::span<const Parameter> parameters,
                      std::span<const EmittedNode> steps, std::span<ggml_tensor* const> results) {
  std::unordered_map<const ggml_tensor*, std::string> variables;
  std::string text = preamble(steps);
  std::string signature = "struct ggml_context * ctx";
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto& [tensor, meaning] = parameters[i];
    variables[tensor] = fmt::format("x{}", i);
    text +=
        c_comment(fmt::format("x{}: {} ne=[{}], contiguous, for {}", i,
                              ggml_type_name(tensor->type), fmt::join(tensor->ne, ", "), meaning));
    text += '\n';
    signature += fmt::format(", struct ggml_tensor * x{}", i);
  }
  const bool single = results.size() == 1;
  if (!single) signature += ", struct ggml_tensor ** results";
  text += fmt::format("{} {}({}) {{\n", single ? "struct ggml_tensor *" : "void", name, signature);

  std::vector<ggml_tensor*> nodes;
  for (const EmittedNode& step : steps) {
    variables[step.tensor] = fmt::format("t{}", nodes.size());
    nodes.push_back(step.tensor);
  }
  auto [graph, tensors] = capture::describe(nodes, [](const ggml_tensor*) { return nullptr; });
  graph.ggml_version = ggml_version();
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const ggml_tensor* tensor : tensors) names.push_back(variables[tensor]);

  std::string site;
  for (const EmittedNode& step : steps) {
    const std::string here = step.origin ? to_text(*step.origin) + ": " + step.origin->call : "";
    if (here != site && !here.empty()) text += "  " + c_comment(here) + "\n";
    site = here;
    if (!step.fallback.empty()) text += "  " + c_comment("on the host: " + step.fallback) + "\n";
    if (!step.rounding.empty()) text += "  " + c_comment("rounds " + step.rounding) + "\n";
    const int index = graph.nodes[&step - steps.data()].tensor;
    text += step.tensor->op == GGML_OP_CUSTOM
                ? host_op_text(step.tensor, graph.tensors[index], names[index], names)
                : ggml_ops::c_definition(graph, index, names, true);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string& result = variables.at(results[i]);
    text += single ? fmt::format("  return {};\n", result)
                   : fmt::format("  results[{}] = {};\n", i, result);
  }
  return text + "}\n";
}

}  // namespace einloom::ggml_target
