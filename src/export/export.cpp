// `export_model`: the same functions are written with f32 weights and as asked, and both are run.
#include <einloom/export.h>
#include <fmt/ranges.h>

#include <fstream>

#include "base/error.h"
#include "base/names.h"
#include "export/c/project.h"
#include "export/check.h"
#include "export/folder.h"
#include "export/weights_file.h"

namespace einloom {
namespace exporting {
namespace {

/// The export with its tensors in one set of types.
struct Draft {
  std::vector<ggml_type> types;
  std::vector<SizedFunction> functions;
  std::filesystem::path folder;
};

Draft fit_draft(std::span<FunctionLowering> lowerings, std::vector<ggml_type> types,
                std::filesystem::path folder) {
  Draft draft = {std::move(types), {}, std::move(folder)};
  for (FunctionLowering& lowering : lowerings)
    draft.functions.push_back(fit_sizes(lowering, draft.types));
  return draft;
}

void write_draft(const Draft& draft, const Interface& interface, const StoredTensors& tensors) {
  write_weights_file(draft.folder / (interface.name + ".gguf"), interface.name, tensors,
                     draft.types);
  const std::vector<std::string> names = source_file_names(interface.name);
  const std::vector<std::string> texts =
      source_files(interface, draft.functions, tensors, draft.types);
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::filesystem::path path = draft.folder / names[i];
    if (!(std::ofstream(path, std::ios::binary) << texts[i] << std::flush))
      fail("{}: it cannot be written", path.string());
  }
}

Tolerance tolerance_as_stored(const ExportOptions& options, ggml_type type) {
  const double usual = type == GGML_TYPE_F16 ? 0.02 : type == GGML_TYPE_Q8_0 ? 0.1 : 0.5;
  return {options.quantized_tolerance.value_or(usual),
          fmt::format("with {} weights", ggml_type_name(type)), "quantized_tolerance", false};
}

std::string summary_of_types(const StoredTensors& tensors, std::span<const ggml_type> types) {
  std::map<std::string, int, std::greater<>> counts;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (tensors.all()[i].is_in_file()) ++counts[ggml_type_name(types[i])];
  }
  std::string text;
  for (const auto& [type, count] : counts)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, type);
  return text.empty() ? "no" : text;
}

std::string table_of(std::span<const ExportReport::Difference> differences,
                     const std::string& device, ggml_type type) {
  const std::string title = "Relative error on " + device;
  std::size_t width = title.size();
  for (const auto& difference : differences) width = std::max(width, difference.name.size() + 2);
  const bool is_f32 = type == GGML_TYPE_F32;
  std::string text = fmt::format("{:<{}}  {:>8}", title, width, "f32");
  text += is_f32 ? "\n" : fmt::format("  {:>8}\n", ggml_type_name(type));
  for (const auto& [name, unquantized, quantized] : differences) {
    text += fmt::format("  {:<{}}{:8.1e}", name, width, unquantized);
    text += is_f32 ? "\n" : fmt::format("  {:8.1e}\n", quantized);
  }
  return text;
}

ExportReport run_export(const std::string& path, std::span<const ExportFunction> functions,
                        const Weights& weights, const ExportOptions& options) {
  if (path.empty()) fail("export_model: the folder's path is empty");
  if (!(options.tolerance > 0 && options.quantized_tolerance.value_or(1) > 0))
    fail("export_model: a tolerance must be above 0");
  const std::string name = model_name(options.name, path);
  const ggml_type type = storage_type_named(options.type);
  check_function_names(functions);
  const std::vector<Signature> signatures = signatures_of(functions, options.axes);
  const ExportFolder folder(path, name);

  SourceModel source(signatures, weights, options.lora);
  StoredTensors tensors(source);
  std::vector<FunctionLowering> lowerings;
  lowerings.reserve(signatures.size());
  for (const Signature& signature : signatures)
    lowerings.emplace_back(signature, source, tensors, sample_sizes(signature));
  std::vector<Draft> drafts;
  drafts.push_back(fit_draft(lowerings, storage_types(tensors, GGML_TYPE_F32, options.keep_f32),
                             folder.draft("f32")));
  if (auto types = storage_types(tensors, type, options.keep_f32); types != drafts[0].types)
    drafts.push_back(fit_draft(lowerings, std::move(types), folder.draft("quantized")));
  const Interface interface(name, drafts[0].functions);

  std::vector<std::set<AxisSizes>> doubtful(signatures.size());
  for (Draft& draft : drafts) {
    for (std::size_t i = 0; i < doubtful.size(); ++i)
      doubtful[i].merge(draft.functions[i].doubtful);
  }
  const Check check(source, signatures, tensors, doubtful);
  const std::array tolerances = {Tolerance{options.tolerance, "with f32 weights", "tolerance"},
                                 tolerance_as_stored(options, type)};
  std::vector<std::vector<double>> errors;
  errors.reserve(drafts.size());
  for (const Draft& draft : drafts) {
    write_draft(draft, interface, tensors);
    errors.push_back(
        check.errors_of({draft.folder, name, options}, interface, tolerances[errors.size()]));
  }
  folder.commit(drafts.back().folder);

  const std::string file = std::filesystem::path(path) / (name + ".gguf");
  ExportReport report = {.bytes = std::filesystem::file_size(file)};
  const auto add = [&](std::string what) {
    const std::size_t i = report.differences.size();
    report.differences.push_back({std::move(what), errors.front()[i], errors.back()[i]});
  };
  for (std::size_t i = 0; i < functions.size(); ++i) {
    for (const std::string& output : interface.functions[i].outputs)
      add(functions[i].name + ": " + output);
  }
  if (report.differences.size() < errors[0].size()) add("state");
  report.text = fmt::format("{}: {:.1f} MB, with {} tensors\n{}", file,
                            static_cast<double>(report.bytes) / 1e6,
                            summary_of_types(tensors, drafts.back().types),
                            table_of(report.differences, options.device, type));
  if (const std::vector<std::string> others = check.other_calls(); !others.empty())
    report.text += fmt::format("Also within the tolerance: {}\n", fmt::join(others, "; "));
  if (!source.untrained().empty())
    report.text += fmt::format("Never loaded or trained: {}\n", listed_names(source.untrained()));
  return report;
}

}  // namespace
}  // namespace exporting

ExportReport export_model(const std::string& folder, const std::vector<ExportFunction>& functions,
                          const Weights& weights, const ExportOptions& options) {
  return exporting::run_export(folder, functions, weights, options);
}

}  // namespace einloom
