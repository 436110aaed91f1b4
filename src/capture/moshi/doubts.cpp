#include "capture/moshi/doubts.h"

#include <fmt/format.h>

#include <unordered_map>

#include "capture/digest.h"

namespace einloom::capture::moshi {
namespace {

class Doubts {
 public:
  explicit Doubts(const Translation& translation)
      : translation_(translation),
        graph_(translation.graph),
        writers_(graph_.tensors.size()),
        twins_(graph_.tensors.size(), none) {
    std::unordered_map<Digest, std::vector<int>, DigestHash> by_value;
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      const int index = graph_.nodes[node].tensor;
      const TensorRecord& tensor = graph_.tensors[index];
      if (computes_nothing(tensor)) continue;
      if (tensor.view_source != none) writers_[tensor.view_source].push_back(node);
      // A convolution's windows are worked out, not stored, and may be far larger than the file.
      if (!translation.elements[index] || tensor.op == "IM2COL") continue;
      std::vector<int>& equal = by_value[digest_of(translation.elements[index]())];
      const bool may_repeat = tensor.op == "CONT" || tensor.op == "CPY" || tensor.op == "REPEAT";
      if (!may_repeat && tensor.view_source == none) {
        for (const int earlier : equal) twins_[earlier] = node;
        equal.clear();
      }
      equal.push_back(index);
    }
  }

  /// Why the stored value of a tensor may not be what it held at node `time`.
  std::string about(int index, int time) const {
    const TensorRecord& tensor = graph_.tensors[index];
    if (!translation_.elements[index] && element_count(tensor) > 0)
      return "is absent: moshi.cpp saves nothing for the target of an in-place op, or for an "
             "in-place add";
    const bool is_leaf = tensor.op == "NONE";
    for (const int writer : writers_[tensor.view_source == none ? index : tensor.view_source]) {
      if (!overlap(tensor, graph_.tensors[graph_.nodes[writer].tensor])) continue;
      if (is_leaf && writer < time)
        return fmt::format("is stale: moshi.cpp saved it before node {} changed it in place",
                           writer);
      if (!is_leaf && writer >= time)
        return fmt::format("is stale: moshi.cpp saved it after node {} changed it in place",
                           writer);
    }
    if (twins_[index] == none) return "";
    return fmt::format(
        "may be stale: it equals the result of node {}, as happens when ggml_gallocr "
        "reuses memory before moshi.cpp saves it",
        twins_[index]);
  }

 private:
  static bool overlap(const TensorRecord& a, const TensorRecord& b) {
    return a.view_offset < b.view_offset + span_bytes(b) &&
           b.view_offset < a.view_offset + span_bytes(a);
  }

  const Translation& translation_;
  const GraphRecord& graph_;
  std::vector<std::vector<int>> writers_;  // for each tensor, the nodes that compute into it
  std::vector<int> twins_;                 // for each tensor, a later node with the same bytes
};

}  // namespace

void note_doubts(Translation& translation) {
  const Doubts doubts(translation);
  GraphRecord& graph = translation.graph;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    NodeRecord& node = graph.nodes[index];
    const TensorRecord& tensor = graph.tensors[node.tensor];
    if (computes_nothing(tensor)) continue;
    const auto add = [&](const std::string& subject, const std::string& doubt) {
      if (!doubt.empty())
        node.note += fmt::format("{}{} {}.", node.note.empty() ? "" : " ", subject, doubt);
    };
    add("Its result", doubts.about(node.tensor, index + 1));
    const std::size_t read = tensor.op == "CPY" ? 1 : tensor.sources.size();
    for (std::size_t source = 0; source < read; ++source)
      add(fmt::format("Its source {}", source), doubts.about(tensor.sources[source], index));
  }
}

}  // namespace einloom::capture::moshi
