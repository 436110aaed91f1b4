// What `check` found.
#pragma once

#include <optional>

#include "inspect/comparison.h"

namespace einloom::inspect {

/// One node that the user should hear of.
struct Finding {
  std::int64_t graph = 0;
  int node = 0;
  /// As `ggml_op_name` gives it, and the function of a UNARY or GLU node.
  std::string op, function;
  std::string name, group, site;
  /// The back end whose values were judged.
  std::string device;
  /// As "f32[64 3]".
  std::string result;
  std::vector<std::string> sources;
  /// What is wrong, or why it was not judged.
  std::string reason;
  /// What else may explain it.
  std::vector<std::string> notes;
  /// If its values were compared.
  std::optional<Comparison> comparison;
};

/// Names `node` of `graph`, with its note.
Finding describe(const capture::GraphRecord& graph, int node);
/// Notes each source that the result lay on when it was recorded, unless the op works in place.
void note_overlaps(Finding& finding, const capture::GraphRecord& graph);

/// The unchecked nodes with one op and one reason.
struct Unchecked {
  Finding first;
  std::int64_t count = 0;
};

struct Report {
  static constexpr std::size_t most_findings = 100;

  std::int64_t graphs = 0;
  /// `nodes` is `checked` plus `unchecked`. The wrong ones are among the checked.
  std::int64_t nodes = 0, checked = 0, unchecked = 0, wrong = 0;
  /// The replayed nodes that were recorded on the same back end, and those with the same bytes.
  std::int64_t comparable = 0, identical = 0;
  /// The first wrong nodes, in the order in which they ran.
  std::vector<Finding> findings;
  std::vector<Unchecked> unchecked_kinds;
  /// The first node whose result holds a NaN although no input does. It need not be wrong.
  std::optional<Finding> first_nan;
  std::vector<std::string> notes;

  void add_wrong(Finding finding);
  void add_unchecked(Finding finding);
  /// 0 if all is well, 1 if a node is wrong, and 3 if none is but some were not judged.
  int exit_status() const;
};

/// For a terminal: control characters from the capture are escaped.
std::string to_text(const Report& report);

}  // namespace einloom::inspect
