#include "train/step/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/text.h"

namespace einloom {
namespace {

using ir::Op;

/// The worst thing in a tensor. Each is more telling than the one before.
enum class Flaw { none, minus_infinity, infinity, nan };

std::string_view name_of(Flaw flaw) {
  return flaw == Flaw::nan ? "NaN" : flaw == Flaw::infinity ? "infinity" : "-infinity";
}

Tensor trace_flaw(const Tensor& tensor) {
  const auto code = [](Flaw flaw) { return static_cast<float>(flaw); };
  const Tensor x = tensor.as(DType::f32);
  const Tensor flaws =
      where(x < INFINITY, where(x > -INFINITY, code(Flaw::none), code(Flaw::minus_infinity)),
            where(x > 0, code(Flaw::infinity), code(Flaw::nan)));
  return max(flaws);
}

/// Ops for which -infinity in an operand is an ordinary way to mask.
bool takes_masks(Op op) {
  return op == Op::softmax || op == Op::log_softmax || op == Op::logsumexp ||
         op == Op::cross_entropy || op == Op::attention || op == Op::attention_gradient;
}

class Investigation {
 public:
  /// Adds the outputs that `read` needs.
  std::vector<Tensor> watch(Builder& builder, const Tensor& loss, const Tensor& norm) {
    roots_ = {builder.value(loss)};
    if (norm.defined()) roots_.push_back(builder.value(norm));
    graph_ = builder.graph();
    findings_.resize(graph_.nodes.size());
    const std::vector<bool> needed = ir::needed_by(graph_, roots_);
    std::vector<Tensor> outputs;
    const auto observe = [&](const Tensor& scalar, float& destination) {
      outputs.push_back(scalar.as(DType::f32));
      destinations_.push_back(&destination);
    };
    for (ir::NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (!needed[id]) continue;
      const ir::Node& node = graph_.nodes[id];
      Finding& finding = findings_[id];
      finding.flaws.resize(node.results.size());
      for (int i = 0; i < node.results.size(); ++i) {
        if (!is_float(node.results[i].dtype) || node.results[i].elements() == 0) continue;
        observe(trace_flaw(builder.tensor({id, i})), finding.flaws[i]);
      }
      if (node.op != Op::cross_entropy || node.type().elements() == 0) continue;
      observe(min(builder.tensor(node.inputs[1])), finding.lowest_label);
      observe(max(builder.tensor(node.inputs[1])), finding.highest_label);
    }
    return outputs;
  }

  void read(const Compiled& probe) {
    const std::size_t first = probe.output_count() - destinations_.size();
    for (std::size_t i = 0; i < destinations_.size(); ++i) {
      probe.output(first + i).read(std::as_writable_bytes(std::span(destinations_[i], 1)));
    }
    for (ir::NodeId id = 0; id < graph_.nodes.size(); ++id) {
      findings_[id].deliberate = !findings_[id].flaws.empty() && is_deliberate(id);
    }
  }

  std::string conclusion() const {
    const auto root =
        std::ranges::find_if(roots_, [&](ir::Value v) { return flaw(v) != Flaw::none; });
    if (root == roots_.end()) return "it did not happen again when every node was watched";
    ir::Value culprit = *root;
    while (const std::optional<ir::Value> earlier = suspect_operand(graph_.producer(culprit))) {
      culprit = *earlier;
    }
    return describe(culprit);
  }

 private:
  struct Finding {
    std::vector<float> flaws;  // of each result, as the device wrote them
    float lowest_label = 0, highest_label = 0;
    bool deliberate = false;  // whatever infinities it has go back to constants
  };

  Flaw flaw(ir::Value value) const {
    return static_cast<Flaw>(static_cast<int>(findings_[value.node].flaws[value.result]));
  }

  bool has_flawed_operand(const ir::Node& node) const {
    return std::ranges::any_of(node.inputs, [&](ir::Value v) { return flaw(v) != Flaw::none; });
  }

  bool is_deliberate(ir::NodeId id) const {
    const ir::Node& node = graph_.nodes[id];
    if (flaw({id}) == Flaw::nan || takes_masks(node.op) || suspect_operand(node)) return false;
    return node.op == Op::literal || node.op == Op::constant || node.op == Op::pad ||
           has_flawed_operand(node);
  }

  /// The operand with the worst flaw that is no mask; of equals, the earliest.
  std::optional<ir::Value> suspect_operand(const ir::Node& node) const {
    const Flaw harmless = takes_masks(node.op) ? Flaw::minus_infinity : Flaw::none;
    std::optional<ir::Value> worst;
    for (ir::Value operand : node.inputs) {
      if (flaw(operand) <= harmless || findings_[operand.node].deliberate) continue;
      if (!worst || std::pair(flaw(operand), -operand.node) > std::pair(flaw(*worst), -worst->node))
        worst = operand;
    }
    return worst;
  }

  std::string describe(ir::Value culprit) const {
    const ir::Node& node = graph_.producer(culprit);
    const std::string_view what = name_of(flaw(culprit));
    if (node.op == Op::input) return describe_input(node, what);
    const std::string_view op = ir::name_of(node);
    const std::string within =
        node.origin->call == op ? "" : fmt::format(", in {},", node.origin->call);
    return fmt::format("{}: {}{} first gave {}, in {}{}", to_text(*node.origin), op, within, what,
                       to_text(graph_.type(culprit)), likely_reason(culprit.node));
  }

  std::string describe_input(const ir::Node& node, std::string_view what) const {
    const ir::Input& input = graph_.inputs[node.get<ir::InputSlot>().index];
    if (input.role == ir::Role::argument) {
      return fmt::format("the input data hold {}, in array {} of the batch ({})", what, input.name,
                         to_text(input.type));
    }
    if (input.role == ir::Role::state) {
      return fmt::format("{}: the state {:?} holds {}", to_text(*node.origin), input.name, what);
    }
    return fmt::format(
        "{}: the weight {:?} holds {}. If an earlier step did that, lower the learning rate",
        to_text(*node.origin), input.name, what);
  }

  std::string likely_reason(ir::NodeId id) const {
    const ir::Node& node = graph_.nodes[id];
    if (node.op == Op::cross_entropy) {
      const Finding& finding = findings_[id];
      const std::int64_t classes = graph_.type(node.inputs[0]).shape.back();
      const auto label = static_cast<std::int64_t>(
          finding.lowest_label < 0 ? finding.lowest_label : finding.highest_label);
      if (label < 0 || label >= classes) {
        return fmt::format(", since the label {} is out of range for {} classes", label, classes);
      }
    }
    if (!has_flawed_operand(node)) return "";
    return takes_masks(node.op) ? ", since a whole row, or a label's class, is masked by -infinity"
                                : ", from an infinite mask or constant";
  }

  ir::Graph graph_;
  std::vector<ir::Value> roots_;
  std::vector<Finding> findings_;
  std::vector<float*> destinations_;
};

}  // namespace

std::string find_non_finite(const Recipe& recipe, Task task, std::span<const Type> batch,
                            const Compiled::Locate& locate,
                            const std::function<void(Compiled&)>& feed) {
  Investigation investigation;
  try {
    ir::Graph graph =
        trace_step(recipe, task, batch, std::bind_front(&Investigation::watch, &investigation))
            .graph;
    graph.updates.clear();
    Compiled probe(graph, Access::store(recipe.weights).target(), locate);
    feed(probe);
    probe.run();
    investigation.read(probe);
  } catch (const Error& error) {
    return fmt::format("the search for its origin failed: {}", error.what());
  }
  return investigation.conclusion();
}

}  // namespace einloom
