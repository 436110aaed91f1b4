#include "ops/notation/contraction_order.h"

namespace einloom::lowering {
namespace {

constexpr std::size_t most_searched = 4;

class Planner {
 public:
  Planner(const Arranger& arranger, const AxisIds& output) : arranger_(arranger), output_(output) {}

  // The best step, and its score: the lower the better.
  std::pair<ContractionStep, double> choose(const Groups& operands) const {
    std::vector<int> uses(arranger_.solution().axes.size());
    for (const AxisId id : flattened(operands)) ++uses[id];
    for (const AxisId id : output_) ++uses[id];

    std::pair<ContractionStep, double> best;
    for (std::size_t second = 1; second < operands.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const AxisIds& a = operands[first];
        const AxisIds& b = operands[second];
        const AxisIds all = merged(a, b);
        ContractionStep step{first, second, those_of(all, [&](AxisId id) {
                               return uses[id] > int{contains(a, id)} + int{contains(b, id)};
                             })};
        const double score = operands.size() > most_searched
                                 ? volume(all) + volume(step.kept)
                                 : volume(all) + cost_after(step, operands);
        if (second == 1 || score < best.second) best = {std::move(step), score};
      }
    }
    return best;
  }

 private:
  double cost_after(const ContractionStep& step, const Groups& operands) const {
    if (operands.size() == 2) return 0;
    Groups rest = operands;
    rest[step.first] = step.kept;
    rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(step.second));
    return choose(rest).second;
  }

  // In floating point, since a bad order may be far past what a tensor can hold.
  double volume(const AxisIds& axes) const {
    double product = 1;
    for (const AxisId id : axes) product *= static_cast<double>(arranger_.size_of(id));
    return product;
  }

  const Arranger& arranger_;
  const AxisIds& output_;
};

}  // namespace

ContractionStep next_contraction(const Arranger& arranger, const Groups& operands,
                                 const AxisIds& output) {
  return Planner(arranger, output).choose(operands).first;
}

}  // namespace einloom::lowering
