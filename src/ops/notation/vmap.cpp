// `vmap`: the user's function is traced on stand-ins for one example, and then batched once for
// each set of looped axes that the same operands have. An operand is never repeated along the
// axes that it lacks.
#include <algorithm>
#include <cmath>

#include "notation/diagnosis.h"
#include "ops/notation/batching.h"
#include "ops/notation/request.h"
#include "ops/primitives.h"

namespace einloom::lowering {
namespace {

class Mapping {
 public:
  Mapping(const Request& request, const notation::Solution& solution,
          const detail::MappedFunction& function)
      : request_(request),
        solution_(solution),
        arranger_(solution),
        function_(function),
        operands_(request.operands(solution)) {}

  // No `Call` is open while the function runs, so that its nodes have their own sites.
  std::vector<Tensor> run() {
    std::vector<Tensor> results = map_from(0, arrange_inputs());
    const Call call = request_.open(operands_, Fingerprint(results));
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Layout& layout = solution_.outputs[i];
      const AxisIds own = those_of(solution_.bracketed_in(layout),
                                   [&](AxisId id) { return arranger_.size_of(id) != 1; });
      results[i] = arranger_.close({results[i], merged(flattened(levels_), own)}, layout);
    }
    return call.numbered(std::move(results));
  }

 private:
  // Each input with a dimension for each level that it has, then for each bracketed axis.
  std::vector<Tensor> arrange_inputs() {
    const Call call = request_.open(operands_);
    std::vector<Tensor> tensors = as_tensors(notation::Family::mapping, operands_);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      call.check(tensors[i]);
      inputs_.push_back(arranger_.open(tensors[i], solution_.inputs[i]));
    }
    find_levels();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      Groups groups;
      for (const AxisIds& level : levels_) {
        if (contains(inputs_[i].axes, level[0])) groups.push_back(level);
      }
      for (const AxisId id : solution_.bracketed_in(solution_.inputs[i])) groups.push_back({id});
      tensors[i] = arranger_.align(inputs_[i], groups);
    }
    return tensors;
  }

  void find_levels() {
    for (const AxisId id : present_in(arranger_.groups_of(solution_.outputs[0]), inputs_)) {
      if (arranger_.is_bracketed(id)) continue;
      auto level = std::ranges::find_if(levels_, [&](const AxisIds& axes) {
        return presence(inputs_, axes[0]) == presence(inputs_, id);
      });
      if (level == levels_.end()) level = levels_.emplace(level);
      level->push_back(id);
    }
  }

  std::vector<Tensor> map_from(std::size_t level, std::vector<Tensor> tensors) const {
    if (level == levels_.size()) return checked(function_(tensors));
    Builder& builder = Builder::of(tensors[0]);
    const auto first = static_cast<ir::NodeId>(builder.graph().nodes.size());
    std::vector<Example> examples;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!contains(inputs_[i].axes, levels_[level][0])) continue;
      examples.push_back({stand_in(tensors[i], i), tensors[i]});
      tensors[i] = examples.back().one;
    }
    const std::vector<Tensor> results = map_from(level + 1, tensors);
    const Call call = request_.open(operands_, Fingerprint(results));
    return batch(builder, first, arranger_.size_of(levels_[level]), examples, results);
  }

  // NaN, so that a tensor kept from inside the function does not pass for a result.
  Tensor stand_in(const Tensor& all, std::size_t operand) const {
    const Call call = request_.open(operands_, Fingerprint(operand));
    return literal(all, NAN, {all.dtype(), Shape(all.shape().begin() + 1, all.shape().end())});
  }

  std::vector<Tensor> checked(std::vector<Tensor> results) const {
    if (results.size() != solution_.outputs.size()) {
      request_.reject(fmt::format("the expression has {}, but the function returned {}",
                                  notation::counted(solution_.outputs.size(), "output", "outputs"),
                                  results.size()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      request_.open(operands_).check(results[i]);
      const Shape shape = solution_.sizes_of(solution_.bracketed_in(solution_.outputs[i]));
      if (results[i].shape() == shape) continue;
      request_.reject(fmt::format("the {} output has {} in brackets, but the function returned {}",
                                  notation::ordinal(i), to_text(shape), to_text(results[i])));
    }
    return results;
  }

  const Request& request_;
  const notation::Solution& solution_;
  Arranger arranger_;
  const detail::MappedFunction& function_;
  std::vector<Operand> operands_;
  std::vector<Labelled> inputs_;
  Groups levels_;  // outermost first
};

}  // namespace
}  // namespace einloom::lowering

std::vector<einloom::Tensor> einloom::detail::call_vmap(const Pattern& pattern,
                                                        const MappedFunction& function,
                                                        Arguments arguments, std::size_t outputs) {
  const lowering::Request request("vmap", pattern, arguments);
  const notation::Solution solution = request.solve();
  request.expect_outputs(solution, outputs);
  return lowering::Mapping(request, solution, function).run();
}
