#include "inspect/replay/build.h"

#include <fmt/ranges.h>
#include <ggml.h>

#include <algorithm>

#include "capture/modules.h"
#include "ggml_ops/linked.h"
#include "targets/ggml/backend.h"

namespace einloom::inspect {
namespace {

using capture::Library;

std::vector<Library> foreign_libraries(const std::vector<Library>& libraries) {
  const auto not_loaded = [&] {
    std::vector<Library> others = libraries;
    for (const Library& own : capture::loaded_ggml(ggml_type_name(GGML_TYPE_F32)))
      std::erase_if(others, [&](const Library& other) { return other.build_id == own.build_id; });
    return others;
  };
  std::vector<Library> others = not_loaded();
  const bool may_be_plug_ins = !others.empty() && others[0] != libraries[0];
  if (!may_be_plug_ins) return others;
  const ggml_target::QuietLog quiet;
  ggml_ops::load_backends();
  return not_loaded();
}

}  // namespace

bool Build::is_own() const {
  return version == ggml_version() && commit == ggml_commit() &&
         foreign_libraries(libraries).empty();
}

bool Build::includes(const Build& other) const {
  const auto is_here = [&](const Library& library) {
    return std::ranges::count(libraries, library.build_id, &Library::build_id) > 0;
  };
  return version == other.version && commit == other.commit &&
         std::ranges::all_of(other.libraries, is_here);
}

std::string Build::text() const {
  std::string words = version.empty() ? "a ggml of unknown version" : "ggml " + version;
  if (!commit.empty() && commit != "unknown") words += fmt::format(" (commit {})", commit);
  std::vector<std::string> others;
  for (const auto& [name, id] : foreign_libraries(libraries))
    others.push_back(fmt::format("{} {}", name.substr(0, name.find(".so")), id.substr(0, 8)));
  return others.empty() ? words : fmt::format("{} [{}]", words, fmt::join(others, ", "));
}

Build build_of(const capture::GraphRecord& graph) {
  return {graph.ggml_version, graph.ggml_commit, graph.libraries};
}

}  // namespace einloom::inspect
