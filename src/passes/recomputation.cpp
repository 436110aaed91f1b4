#include "passes/recomputation.h"

#include <algorithm>
#include <set>

#include "base/names.h"

namespace einloom {
namespace {

/// The full names of a node's groups, outermost first.
std::vector<std::string> groups_of(const ir::Node& node) {
  std::vector<std::string> names;
  if (!node.origin) return names;
  for (const std::string& group : node.origin->groups) {
    names.push_back(names.empty() ? group : names.back() + "." + group);
  }
  return names;
}

}  // namespace

std::vector<std::string> group_names(const ir::Graph& graph) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const ir::Node& node : graph.nodes) {
    for (const std::string& name : groups_of(node)) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

std::string Recomputation::group_of(ir::NodeId id) const {
  for (const std::string& name : groups_of(builder_.graph().nodes[id])) {
    const auto picks = [&](const std::string& pattern) { return name_matches(pattern, name); };
    if (std::ranges::any_of(patterns_, picks)) return name;
  }
  return {};
}

void Recomputation::reach(ir::NodeId id) {
  if (patterns_.empty() || (id >= first_ && id <= last_)) return;
  copies_.clear();
  const std::string group = group_of(id);
  if (group.empty()) return;
  first_ = last_ = id;
  while (first_ > 0 && group_of(first_ - 1) == group) --first_;
  for (ir::NodeId each = first_; each <= last_; ++each) copy(each);
}

void Recomputation::copy(ir::NodeId id) {
  const ir::Node node = builder_.graph().nodes[id];  // a copy, since the graph grows
  if (node.inputs.empty()) return;
  Origin origin = *node.origin;
  origin.phase = Phase::backward;
  const OriginScope scope(builder_, std::make_shared<const Origin>(std::move(origin)));
  std::vector<Tensor> inputs;
  for (ir::Value input : node.inputs) {
    // Without a barrier on what enters the run, simplifying would merge the copies into the old.
    const ir::Node& producer = builder_.graph().producer(input);
    const bool is_fixed = producer.inputs.empty() && producer.op != ir::Op::input;
    if (!is_fixed && !copies_.contains({input.node, input.result})) {
      const Tensor fresh = builder_.add(ir::Op::barrier, {builder_.tensor(input)});
      copies_[{input.node, input.result}] = fresh;
    }
    inputs.push_back(read(input));
  }
  const std::vector<Tensor> results = builder_.add_all(node.op, inputs, node.attributes);
  for (int result = 0; result < results.size(); ++result) copies_[{id, result}] = results[result];
}

Tensor Recomputation::read(ir::Value value) {
  const auto found = copies_.find({value.node, value.result});
  return found == copies_.end() ? builder_.tensor(value) : found->second;
}

}  // namespace einloom
