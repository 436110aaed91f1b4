#include "inspect/diff/diff.h"

#include "base/error.h"
#include "storage/mapped_file.h"
#include "storage/safetensors.h"

namespace einloom::inspect {
namespace {

// A capture from moshi.cpp may be named without its extension.
bool holds_activations(const std::string& path) {
  return may_exist(path) && is_safetensors(MappedFile(path).bytes(), path);
}

void require_graphs(const capture::Reader& reader) {
  if (reader.graph_numbers().empty()) fail("{} holds no graph", reader.path());
}

}  // namespace

DiffReport diff(const std::string& a, const std::string& b, const DiffOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0 && *options.tolerance <= 2)) {
    fail("--tolerance is {}, but errors lie from 0 to 2. Try 1e-3", *options.tolerance);
  }
  const bool is_swapped = holds_activations(a);
  const std::string& other = is_swapped ? a : b;
  if (is_swapped && holds_activations(b)) {
    fail("{} and {} are both safetensors. One must be a capture", a, b);
  }
  const capture::Reader reader(is_swapped ? b : a);
  require_graphs(reader);
  if (holds_activations(other)) {
    if (!options.other_graphs.empty()) fail("--other-graphs needs two captures. Use --graphs");
    return diff_activations(reader, other, options);
  }
  const capture::Reader second(other);
  require_graphs(second);
  if (!options.map.empty()) fail("--map pairs activations with nodes, but both files are captures");
  return diff_captures(reader, second, options);
}

}  // namespace einloom::inspect
