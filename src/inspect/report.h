// What `check` found.
#pragma once

#include <optional>

#include "inspect/referee/comparison.h"

namespace einloom::inspect {

enum class Symptom : std::uint8_t {
  none,
  values,
  crash,
  hang,
  /// An index outside its tensor, for which the op itself is not to blame.
  stray_index,
  /// The device has no kernel for it. That is no wrong value.
  unsupported,
};

/// As JSON has it.
std::string_view name_of(Symptom symptom);

/// How a run of nodes is replayed.
struct Conditions {
  /// In one call, so that the back end may fuse them, and not one by one.
  bool fused = false;
  /// In the recorded layout, where results take over the memory of earlier tensors.
  bool reuses_memory = false;

  auto operator<=>(const Conditions&) const = default;
};

/// Something without which a fault goes away, or that describes it.
struct Cause {
  /// "fusion", "overlap", "size", "values", "unwritten", "f16 overflow", "own values" or "chance".
  std::string kind;
  /// As "only when nodes 41 and 42 are fused".
  std::string text;
};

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
  Symptom symptom = Symptom::none;
  /// The shortest run of nodes that fails, and how. It is the node alone unless a whole graph
  /// showed the fault.
  std::vector<int> run;
  Conditions conditions;
  std::vector<Cause> causes;
  /// Of the nodes of `run` that compute, if a whole graph or `reduce` showed the fault.
  std::vector<std::string> run_ops;
  /// For a wrong element-wise op, the values from which its worst element was computed.
  std::vector<double> worst_inputs;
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

/// What a verdict says nothing about, because the user chose so.
struct LeftOut {
  /// The choice that `check` was given, as "--graphs last --layers 0-2".
  std::string options;
  /// The graphs that it leaves out, and the nodes of the others.
  std::int64_t graphs = 0, nodes = 0;
  /// The nodes that it chooses, but the recording left out.
  std::int64_t unrecorded = 0;

  bool any() const { return graphs + nodes + unrecorded > 0; }
};

struct Report {
  static constexpr std::size_t most_findings = 100;

  std::int64_t graphs = 0;
  /// `nodes` is `checked` plus `unchecked`. The wrong ones are among the checked.
  std::int64_t nodes = 0, checked = 0, unchecked = 0, wrong = 0;
  /// None of these is among `graphs` and `nodes`.
  LeftOut left_out;
  /// The replayed nodes that were recorded on the same back end, and those with the same bytes.
  std::int64_t comparable = 0, identical = 0;
  /// Of the unchecked nodes, those that the device does not support.
  std::int64_t unsupported = 0;
  /// The computing nodes that were also replayed with their neighbours, fused and in shared memory.
  std::int64_t together = 0;
  /// Whether a replay tried that, even if no nodes could take part.
  bool tried_together = false;
  /// The first wrong nodes, in the order in which they ran.
  std::vector<Finding> findings;
  /// The first nodes that the device does not support.
  std::vector<Finding> unsupported_ops;
  std::vector<Unchecked> unchecked_kinds;
  /// The first node whose result holds a NaN although no input does. It need not be wrong.
  std::optional<Finding> first_nan;
  std::vector<std::string> notes;
  /// The builds of ggml that made the graphs, and the one that replayed them, if one did.
  std::vector<std::string> recorded_with;
  std::string replayed_with;
  /// If each op was judged only alone: the commands that test them fused and in shared memory.
  std::vector<std::string> fusion_commands;

  void add_wrong(Finding finding);
  void add_unchecked(Finding finding);
  /// 0 if all is well, 1 if a node is wrong, and 3 if none is but some were not judged.
  int exit_status() const;
};

/// For a terminal: control characters from the capture are escaped.
std::string to_text(const Report& report);
/// Says that ops were judged only alone, and gives `commands`. Empty if there are none.
std::string fusion_advice(std::span<const std::string> commands);
/// The graph, the node, the op and the tensor's name.
std::string title(const Finding& finding);

/// Appends a line of a finding's details, unless `value` is empty.
void add_field(std::string& text, std::string_view label, std::string_view value);

/// A title, and a line for each thing that is known.
std::string to_text(const Finding& finding);

/// As "ADD + RMS_NORM + MUL", with the middle of a long run left out. Empty for a single op.
std::string run_text(const Finding& finding);

/// As "node 3", "nodes 41 and 42" or "nodes 7 to 12".
std::string nodes_text(std::span<const int> nodes);

}  // namespace einloom::inspect
