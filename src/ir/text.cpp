#include "ir/text.h"

#include <fmt/ranges.h>

namespace einloom::ir {
namespace {

using einloom::to_text;

std::string to_text(Value value) {
  return value.result == 0 ? fmt::format("%{}", value.node)
                           : fmt::format("%{}.{}", value.node, value.result);
}

std::string_view name_of(Role role) {
  switch (role) {
    case Role::argument: return "argument";
    case Role::weight: return "weight";
    case Role::state: return "state";
    case Role::random_key: break;
  }
  return "random_key";
}

/// An attribute's text, with a leading space. What the name or the type shows is left out.
struct AttributeText {
  const Graph& graph;

  std::string operator()(const InputSlot& slot) const {
    const Input& input = graph.inputs[slot.index];
    return fmt::format(" {} {:?}", name_of(input.role), input.name);
  }
  std::string operator()(const Literal& a) const { return fmt::format(" {}", a.fill.value); }
  std::string operator()(const RandomStream& a) const {
    return fmt::format(" stream={}", a.stream);
  }
  std::string operator()(const Quantized& a) const { return " " + a.format; }
  std::string operator()(const Bound& a) const { return fmt::format(" size={}", a.size); }
  std::string operator()(const AxisList& a) const {
    return fmt::format(" axes=[{}]", fmt::join(a.axes, " "));
  }
  std::string operator()(const Lattice& a) const {
    return fmt::format(" start={} step={}", to_text(a.start), to_text(a.step));
  }
  std::string operator()(const Padding& a) const {
    return fmt::format("{} fill={}", (*this)(a.lattice), a.fill.value);
  }
  std::string operator()(Combine combine) const { return fmt::format(" {}", ir::name_of(combine)); }
  std::string operator()(const Reduction& a) const { return (*this)(AxisList{a.axes}); }
  std::string operator()(SortOrder order) const {
    return order == SortOrder::descending ? " descending" : "";
  }
  std::string operator()(const Epsilon& a) const { return fmt::format(" epsilon={}", a.value); }
  std::string operator()(const Rope& a) const {
    return fmt::format(
        " base={} dimensions={}{}{}", a.base, a.dimensions, a.interleaved ? " interleaved" : "",
        a.divisors.empty() ? "" : fmt::format(" divisors=[{:g}]", fmt::join(a.divisors, " ")));
  }
  std::string operator()(const Attention& a) const {
    return fmt::format(" scale={:g}{}{}{}{}{}", a.scale, a.causal ? " causal" : "",
                       a.cap != 0 ? fmt::format(" cap={:g}", a.cap) : "",
                       a.has_first_keys ? " first_keys" : "", a.has_sinks ? " sinks" : "",
                       a.has_slopes ? " slopes" : "");
  }
  std::string operator()(const Recurrence& a) const {
    return fmt::format("{}{}", a.erases ? " erases" : "", a.has_rates ? " rates" : "");
  }
  std::string operator()(const Resampling& a) const {
    constexpr const char* modes[] = {"nearest", "nearest_exact", "linear", "cubic"};
    return fmt::format(" {}{}", modes[static_cast<int>(a.mode)],
                       a.align_corners ? " align_corners" : "");
  }
  std::string operator()(const Window& a) const {
    return fmt::format(" kernel={} stride={} padding={} dilation={} groups={}", to_text(a.kernel),
                       to_text(a.stride), to_text(a.padding), to_text(a.dilation), a.groups);
  }
  std::string operator()(const auto& /*shown elsewhere*/) const { return ""; }
};

}  // namespace

std::string_view name_of(const Node& node) {
  if (node.op == Op::scalar) return info(node.get<Scalar>()).name;
  if (node.op == Op::reduce) return name_of(node.get<Reduction>().combine);
  return name_of(node.op);
}

std::string to_text(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  std::string line = fmt::format("%{} = {}", id, name_of(node));
  for (Value input : node.inputs) line += " " + to_text(input);
  line += std::visit(AttributeText{graph}, node.attributes) + " :";
  for (const Type& result : node.results) line += " " + to_text(result);
  return line;
}

std::string to_text(const Graph& graph) {
  std::string text;
  std::string shown_origin;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const OriginPtr& origin = graph.nodes[id].origin;
    if (origin && to_text(*origin) != shown_origin) {
      shown_origin = to_text(*origin);
      text += fmt::format("{:<64} # {}\n", to_text(graph, id), shown_origin);
    } else {
      text += to_text(graph, id) + "\n";
    }
  }
  for (Value output : graph.outputs) text += fmt::format("output {}\n", to_text(output));
  for (const Update& update : graph.updates) {
    text +=
        fmt::format("update {:?} = {}\n", graph.inputs[update.input].name, to_text(update.value));
  }
  return text;
}

}  // namespace einloom::ir
