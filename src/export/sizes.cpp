#include "export/sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "ggml_ops/table.h"

namespace einloom::exporting {
namespace {

namespace slot = ggml_ops::slot;
using capture::TensorRecord;

bool is_prime(std::int64_t number) {
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

/// Axes of size 1 vanish from a graph, so the formulas come from larger ones.
std::int64_t least_traced(const ExportAxis& axis) {
  return std::max(smallest_size(axis), 2 * axis.multiple);
}

/// For each axis of the function, the sizes to trace at, the best first. Primes are unlikely to
/// equal or divide another size, which might save a node.
std::vector<Shape> candidate_sizes(const Signature& signature) {
  constexpr std::int64_t window = 128, least_prime = 5;
  constexpr int primes_wanted = 4;
  std::vector<Shape> all;
  std::set<std::int64_t> taken;
  for (const int index : signature.axes) {
    const ExportAxis& axis = signature.all_axes[index];
    std::array<Shape, 4> ranked;
    for (std::int64_t i = 0; i < window; ++i) {
      const std::int64_t size = least_traced(axis) + i * axis.multiple,
                         steps = size / axis.multiple;
      const bool is_best = is_prime(steps) && ranked[0].size() < primes_wanted;
      const bool is_poor = steps < least_prime || taken.contains(size);
      ranked[size > axis.max ? 3 : is_poor ? 2 : is_best ? 0 : 1].push_back(size);
    }
    Shape& own = all.emplace_back();
    for (const Shape& sizes : ranked) own.insert(own.end(), sizes.begin(), sizes.end());
    taken.insert(own.begin(), own.begin() + primes_wanted);
  }
  return all;
}

/// The first tensor that is another op or has other sources, or nothing if all are alike.
std::optional<std::size_t> first_difference(const NodeList& a, const NodeList& b) {
  const std::size_t count = std::min(a.roles.size(), b.roles.size());
  for (std::size_t i = 0; i < count; ++i) {
    const TensorRecord &x = a.graph.tensors[i], &y = b.graph.tensors[i];
    if (x.op != y.op || x.function != y.function || x.type != y.type || x.sources != y.sources ||
        x.view_source != y.view_source || a.roles[i] != b.roles[i])
      return i;
  }
  const auto same_update = [](const NodeList::Update& x, const NodeList::Update& y) {
    return x.state == y.state && x.tensor == y.tensor;
  };
  const auto same_kind = [](const Type& x, const Type& y) {
    return x.dtype == y.dtype && x.rank() == y.rank();
  };
  const bool alike = a.roles.size() == b.roles.size() && a.outputs == b.outputs &&
                     std::ranges::equal(a.updates, b.updates, same_update) &&
                     std::ranges::equal(a.result_types, b.result_types, same_kind) &&
                     std::ranges::equal(a.checks.ranges, b.checks.ranges, {},
                                        &ArgumentRange::argument, &ArgumentRange::argument);
  return alike ? std::nullopt : std::optional(count);
}

/// Those of each tensor, then the results' shapes, then the ranges.
std::vector<double> numbers_of(const NodeList& list) {
  std::vector<double> numbers;
  numbers.reserve(list.roles.size() * slot::count);
  const auto add = [&](const auto& integers) {
    for (const auto integer : integers) numbers.push_back(static_cast<double>(integer));
  };
  for (const TensorRecord& tensor : list.graph.tensors) {
    const bool is_view = tensor.op == "VIEW";
    add(tensor.ne);
    add(tensor.nb);
    add(std::array{tensor.view_offset -
                   (is_view ? list.graph.tensors[tensor.sources[0]].view_offset : 0)});
    for (int place = slot::op_params; const std::int32_t word : tensor.op_params) {
      const bool is_float = word != 0 && is_float_slot(tensor, place);
      numbers.push_back(is_float  ? static_cast<double>(std::bit_cast<float>(word))
                        : is_view ? 0
                                  : word);
      ++place;
    }
  }
  for (const Type& type : list.result_types) add(type.shape);
  for (const ArgumentRange& range : list.checks.ranges)
    add(std::array{range.lowest, range.highest});
  return numbers;
}

/// The printer leaves out a size of 1 and a parameter of 0, which one that varies may be by chance.
void make_typical(TensorRecord& tensor, std::span<const Formula> numbers) {
  for (std::size_t i = 0; i < tensor.ne.size(); ++i) {
    if (!numbers[slot::ne + i].is_constant())
      tensor.ne[i] = std::max<std::int64_t>(tensor.ne[i], 2);
  }
  for (std::size_t i = 0; i < tensor.op_params.size(); ++i) {
    if (!numbers[slot::op_params + i].is_constant()) tensor.op_params[i] = INT32_MAX;
  }
}

class Fitting {
 public:
  Fitting(FunctionLowering& lowering, std::span<const ggml_type> types)
      : lowering_(lowering),
        signature_(lowering.signature()),
        types_(types),
        grid_{signature_.all_axes, signature_.axes},
        base_(sample_sizes(signature_).front()) {}

  SizedFunction run() && {
    const std::vector<Shape> candidates = candidate_sizes(signature_);
    for (std::size_t i = 0; i < candidates.size(); ++i)
      choose_sizes(signature_.axes[i], candidates[i]);
    result_ = {.signature = &signature_, .nodes = required_at(base_)};
    fit();
    for (const AxisSizes& sizes : probes()) {
      if (!confirms(sizes) && !is_coincidence(sizes)) result_.doubtful.insert(sizes);
    }
    auto next = formulas_.begin();
    for (std::size_t i = 0; i < result_.nodes.roles.size(); ++i, next += slot::count)
      std::copy_n(next, slot::count, result_.numbers.emplace_back().begin());
    for (std::size_t i = 0; i < result_.numbers.size(); ++i)
      make_typical(result_.nodes.graph.tensors[i], result_.numbers[i]);
    for (const Type& type : result_.nodes.result_types) {
      result_.result_shapes.emplace_back(next, next + type.rank());
      next += type.rank();
    }
    for (; next != formulas_.end(); next += 2) result_.ranges.push_back({next[0], next[1]});
    return std::move(result_);
  }

 private:
  NodeList required_at(const AxisSizes& sizes) {
    std::optional<NodeList> nodes = lowering_.nodes_at(sizes, types_);
    if (!nodes)
      fail("export_model: {} needs other weights than elsewhere", signature_.describe(sizes));
    return std::move(*nodes);
  }

  /// The origin of this tensor, or of the nearest that has one.
  static OriginPtr origin_near(const NodeList& nodes, std::size_t tensor) {
    OriginPtr origin;
    for (std::size_t i = 0; i < nodes.origins.size() && (i <= tensor || !origin); ++i) {
      if (nodes.origins[i]) origin = nodes.origins[i];
    }
    return origin;
  }

  [[noreturn]] void refuse_nodes(const NodeList& nodes, const NodeList& other) const {
    throw Error(located(
        origin_near(nodes, first_difference(nodes, other).value_or(0)),
        fmt::format("from here on, {} has other nodes for each size, as a loop over an axis has. "
                    "To export it, give that axis a fixed size or a multiple",
                    signature_.function->name)));
  }

  [[noreturn]] void refuse_number(std::size_t number) const {
    throw Error(located(
        origin_near(result_.nodes, number / slot::count),
        fmt::format("a size or a number here is not a sum or product of the run-time sizes of {}. "
                    "If a stride rounds an axis, set that axis's `multiple` to the product of all "
                    "the strides along it",
                    signature_.function->name)));
  }

  /// Three sizes with the same nodes. Where they disagree, those with the most copies win: a view
  /// that needs none may be aligned only by chance.
  void choose_sizes(int axis, const Shape& candidates) {
    constexpr int fewest_tries = 6, most_tries = 20;
    struct Family {
      NodeList nodes;
      Shape sizes;
    };
    const auto merit = [](const Family& family) {
      return std::pair(std::ranges::count(family.nodes.graph.tensors, "CONT", &TensorRecord::op),
                       family.sizes.size());
    };
    const std::int64_t max = signature_.all_axes[axis].max;
    std::vector<Family> families;
    for (int tries = 1; tries <= most_tries; ++tries) {
      AxisSizes sizes = base_;
      sizes[axis] = candidates[tries - 1];
      NodeList nodes = required_at(sizes);
      auto family = std::ranges::find_if(
          families, [&](const Family& known) { return !first_difference(known.nodes, nodes); });
      if (family == families.end()) family = families.insert(family, Family{std::move(nodes)});
      family->sizes.push_back(sizes[axis]);
      if (tries < fewest_tries && candidates[tries] <= max) continue;
      if (std::ranges::max_element(families, {}, merit)->sizes.size() >= 3) break;
    }
    const Family& best = *std::ranges::max_element(families, {}, [&](const Family& family) {
      return std::pair(family.sizes.size() >= 3, merit(family));
    });
    if (best.sizes.size() < 3) refuse_nodes(families[0].nodes, families[1].nodes);
    grid_.sizes.push_back({best.sizes[0], best.sizes[1], best.sizes[2]});
    base_[axis] = best.sizes[0];
  }

  bool is_float_number(std::size_t number) const {
    const std::size_t tensor = number / slot::count;
    return tensor < result_.nodes.roles.size() &&
           is_float_slot(result_.nodes.graph.tensors[tensor],
                         static_cast<int>(number % slot::count));
  }

  void fit() {
    for (const AxisSizes& point : grid_.points()) {
      const NodeList nodes = required_at(point);
      if (first_difference(result_.nodes, nodes)) refuse_nodes(result_.nodes, nodes);
      measured_.push_back(numbers_of(nodes));
    }
    formulas_.reserve(measured_[0].size());
    for (std::size_t number = 0; number < measured_[0].size(); ++number) {
      const std::vector<double> values = values_of(number);
      const auto is_first = [&](double x) { return x == values[0] || std::isnan(x); };
      std::optional<Formula> formula = std::ranges::all_of(values, is_first)
                                           ? Formula(values[0])
                                           : Formula::through(grid_, values);
      if (!formula && is_float_number(number)) formula = from_a_count(values);
      if (!formula) refuse_number(number);
      formulas_.push_back(std::move(*formula));
    }
  }

  std::vector<double> values_of(std::size_t number) const {
    std::vector<double> values(measured_.size());
    std::ranges::transform(measured_, values.begin(), [&](const auto& all) { return all[number]; });
    return values;
  }

  /// A mean divides by a size or a count of elements, and a variance by one less.
  std::optional<Formula> from_a_count(const std::vector<double>& values) const {
    std::set<std::vector<double>> counts;
    for (std::size_t tensor = 0; tensor < result_.nodes.roles.size(); ++tensor) {
      std::vector<double> product(values.size(), 1);
      for (int i = 0; i < GGML_MAX_DIMS; ++i) {
        const std::vector<double> sizes = values_of(tensor * slot::count + slot::ne + i);
        std::ranges::transform(product, sizes, product.begin(), std::multiplies());
        counts.insert({sizes, product});
      }
    }
    for (const double less : {0, 1}) {
      for (std::vector<double> count : counts) {
        for (double& one : count) one -= less;
        const std::optional<Formula> whole = Formula::through(grid_, count);
        if (!whole || whole->is_constant()) continue;
        if (auto scaled = whole->scaled_through(grid_, values)) return scaled;
      }
    }
    return {};
  }

  /// Both ends of each axis and sizes in between, and the corners where several are largest.
  std::set<AxisSizes> probes() const {
    std::set<AxisSizes> all = {base_};
    for (const int axis : signature_.axes) {
      for (AxisSizes corner : std::set(all)) {
        corner[axis] = largest_size(signature_.all_axes[axis]);
        all.insert(corner);
      }
    }
    for (const int index : signature_.axes) {
      const ExportAxis& axis = signature_.all_axes[index];
      AxisSizes sizes = base_;
      const std::int64_t least = least_traced(axis), largest = largest_size(axis);
      for (std::int64_t steps = 0; least + steps * axis.multiple < largest;
           steps = steps < 2 ? steps + 1 : 3 * steps + 1) {
        sizes[index] = least + steps * axis.multiple;
        all.insert(sizes);
      }
      sizes[index] = std::max(least, largest - axis.multiple);
      all.insert(sizes);
    }
    std::erase_if(all, [&](const AxisSizes& sizes) { return !is_allowed(sizes); });
    return all;
  }

  bool is_allowed(const AxisSizes& sizes) const {
    return std::ranges::all_of(signature_.axes, [&](int axis) {
      return sizes[axis] >= signature_.all_axes[axis].min &&
             sizes[axis] <= signature_.all_axes[axis].max;
    });
  }

  /// False if the function has other nodes there. Throws if it has these, with other numbers.
  bool confirms(const AxisSizes& sizes) {
    const std::optional<NodeList> nodes = lowering_.nodes_at(sizes, types_);
    if (!nodes || first_difference(result_.nodes, *nodes)) return false;
    const std::vector<double> numbers = numbers_of(*nodes);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const double value = formulas_[i].at(signature_.all_axes, sizes);
      if (value != numbers[i] && !(is_float_number(i) && nearly_equal(value, numbers[i])))
        refuse_number(i);
    }
    return true;
  }

  /// Whether the user's code is the same, and only a size that equals another saves some nodes.
  bool is_coincidence(const AxisSizes& sizes) {
    if (lowering_.calls_at(sizes) != lowering_.calls_at(base_)) return false;
    for (const int distance : {-1, 1, -2, 2}) {
      AxisSizes near = sizes;
      for (const int axis : signature_.axes) {
        if (sizes[axis] != base_[axis]) near[axis] += distance * signature_.all_axes[axis].multiple;
      }
      if (is_allowed(near) && std::ranges::count(near, 1) == 0 && confirms(near)) return true;
    }
    return false;
  }

  FunctionLowering& lowering_;
  const Signature& signature_;
  std::span<const ggml_type> types_;
  Grid grid_;
  AxisSizes base_;
  std::vector<std::vector<double>> measured_;  // at each point of the grid
  std::vector<Formula> formulas_;
  SizedFunction result_;
};

}  // namespace

bool is_float_slot(const TensorRecord& tensor, int place) {
  const ggml_ops::Op* op = ggml_ops::find_op(op_description(tensor));
  const int word = place - slot::op_params;
  return op != nullptr && word >= 0 && word < std::ssize(op->parameters) &&
         op->parameters[word].form == ggml_ops::Parameter::Form::real;
}

std::vector<AxisSizes> sample_sizes(const Signature& signature) {
  const std::vector<Shape> candidates = candidate_sizes(signature);
  std::vector<AxisSizes> samples(candidates.empty() ? 1 : 3, AxisSizes(signature.all_axes.size()));
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const int axis = signature.axes[i];
    samples[0][axis] = candidates[i][0];
    samples[1][axis] = candidates[i][1];
    samples[2][axis] = std::max(largest_size(signature.all_axes[axis]), candidates[i][0]);
  }
  return samples;
}

SizedFunction fit_sizes(FunctionLowering& lowering, std::span<const ggml_type> types) {
  return Fitting(lowering, types).run();
}

}  // namespace einloom::exporting
