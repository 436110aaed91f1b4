// `id`: the inputs are split into pieces, and the outputs are joined from them.
#include <algorithm>

#include "ops/notation/lower.h"

namespace einloom::lowering {
namespace {

using notation::Dimension;

bool has_sum(const Dimension& dimension) {
  return dimension.kind == Dimension::Kind::sum || std::ranges::any_of(dimension.parts, has_sum);
}

// Opens the dimension around the leftmost concatenation, and gives the place of that.
int expose_sum(Layout& layout) {
  const auto outer = std::ranges::find_if(layout, has_sum);
  const Layout parts = notation::opened({*outer});
  layout.insert(layout.erase(outer), parts.begin(), parts.end());
  return static_cast<int>(std::ranges::find_if(layout, has_sum) - layout.begin());
}

class Pieces {
 public:
  explicit Pieces(const Arranger& arranger) : arranger_(arranger), solution_(arranger.solution()) {}

  void add(Tensor x, const Layout& whole) {
    if (std::ranges::none_of(whole, has_sum)) return pieces_.push_back(arranger_.open(x, whole));
    Layout layout = whole;
    const int place = expose_sum(layout);
    const Layout parts = layout[place].parts;
    const std::vector<Tensor> slices =
        split(reshape(x, solution_.shape_of(layout)), solution_.shape_of(parts), place);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      layout[place] = parts[i];
      add(slices[i], layout);
    }
  }

  Tensor join(const Layout& whole) {
    if (std::ranges::none_of(whole, has_sum)) return arranger_.close(pieces_[used_++], whole);
    Layout layout = whole;
    const int place = expose_sum(layout);
    std::vector<Tensor> slices;
    for (const Dimension& part : Layout(layout[place].parts)) {
      layout[place] = part;
      slices.push_back(join(layout));
    }
    return reshape(cat(slices, place), solution_.shape_of(whole));
  }

 private:
  const Arranger& arranger_;
  const notation::Solution& solution_;
  std::vector<Labelled> pieces_;
  std::size_t used_ = 0;
};

}  // namespace

std::vector<Tensor> rearrange(const Arranger& arranger, const std::vector<Tensor>& inputs) {
  const notation::Solution& solution = arranger.solution();
  Pieces pieces(arranger);
  for (std::size_t i = 0; i < inputs.size(); ++i) pieces.add(inputs[i], solution.inputs[i]);
  std::vector<Tensor> outputs;
  outputs.reserve(solution.outputs.size());
  for (const Layout& layout : solution.outputs) outputs.push_back(pieces.join(layout));
  return outputs;
}

}  // namespace einloom::lowering
