#include "inspect/diff/counterparts.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "inspect/diff/ancestry.h"
#include "inspect/diff/noise.h"
#include "inspect/referee/operation.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

constexpr std::int64_t sample_count = 128;
/// How many candidates of a size are tried on each side of the last counterpart.
constexpr std::ptrdiff_t window = 512;
/// How many of those whose samples fit best are compared in full.
constexpr std::size_t finalists = 3;
/// Beyond it, a value is a mask.
constexpr double largest_amount = 1e30;

/// A NaN or a mask must not drown the other samples.
float tamed(double value) {
  return std::abs(value) < largest_amount ? static_cast<float>(value) : 0;
}

std::vector<float> take_samples(const RecordedValue& value) {
  ElementStream stream(value);
  std::vector<float> samples;
  std::int64_t next = 0;
  for (const std::int64_t position : sample_positions(element_count(value.tensor))) {
    for (; next < position; ++next) stream.next();
    samples.push_back(tamed(stream.next()));
    ++next;
  }
  return samples;
}

/// An activation's samples, as a node of some layout would hold them.
struct Arrangement {
  Layout layout;
  std::vector<float> samples;
  double energy = 0;
};

std::vector<Arrangement> arrange(const SafetensorsEntry& activation, const Shape& node) {
  const Shape positions = sample_positions(element_count(node));
  std::vector<Arrangement> arrangements;
  for (Layout& layout : find_layouts(node, activation.shape)) {
    Arrangement& arrangement = arrangements.emplace_back(Arrangement{std::move(layout)});
    for (const std::int64_t position : positions) {
      const float sample = tamed(activation.element(arrangement.layout.index(position)));
      arrangement.samples.push_back(sample);
      arrangement.energy += double{sample} * sample;
    }
  }
  return arrangements;
}

struct Finalist {
  /// The squared relative error of the samples.
  double misfit = 0;
  const Candidate* candidate = nullptr;
  const Layout* layout = nullptr;
};

/// It gives up once the misfit is past `bound`.
double misfit_of(const Arrangement& arrangement, const Candidate& candidate, double bound) {
  const double scale = arrangement.energy > 0 ? 1 / arrangement.energy : 1;
  double misfit = 0;
  for (std::size_t i = 0; i < candidate.samples.size() && misfit <= bound; ++i) {
    const double difference = double{arrangement.samples[i]} - candidate.samples[i];
    misfit += difference * difference * scale;
  }
  return misfit;
}

Distance measure(const RecordedValue& value, const SafetensorsEntry& activation,
                 const Layout& layout) {
  ElementStream stream(value);
  Distance distance{.integers = holds_integers(value.tensor) && holds_integers(activation)};
  for (std::int64_t i = 0, count = element_count(value.tensor); i < count; ++i) {
    distance.add(stream.next(), activation.element(layout.index(i)));
  }
  return distance;
}

/// The error of the finite elements, so that a few NaNs do not hide a counterpart.
double finite_error(Distance distance) {
  if (2 * distance.non_finite > distance.elements) return INFINITY;
  distance.unequal -= distance.non_finite;
  distance.non_finite = 0;
  return distance.error();
}

/// The value that a node's result can be read from. A view has none of its own.
capture::ValueId value_of(const capture::GraphRecord& graph, int tensor,
                          std::span<const int> makers) {
  const TensorRecord& view = graph.tensors[tensor];
  while (makers[tensor] != none && computes_nothing(graph.tensors[tensor])) {
    const std::vector<int>& sources = graph.tensors[tensor].sources;
    if (sources.empty() || sources[0] == none || sources[0] == tensor) return capture::no_value;
    tensor = sources[0];
  }
  const TensorRecord& base = graph.tensors[tensor];
  const bool is_whole = makers[tensor] != none && base.type == view.type &&
                        base.view_offset == view.view_offset &&
                        span_bytes(base) == span_bytes(view);
  return is_whole ? graph.nodes[makers[tensor]].output : capture::no_value;
}

}  // namespace

// Without a period that could match an axis.
Shape sample_positions(std::int64_t count) {
  const std::int64_t samples = std::min(count, sample_count);
  Shape positions;
  for (std::int64_t i = 0; i < samples; ++i) {
    const std::int64_t start = count * i / samples, end = count * (i + 1) / samples;
    positions.push_back(start + static_cast<std::int64_t>(random_bits(1, i) % (end - start)));
  }
  return positions;
}

bool holds_integers(const SafetensorsEntry& activation) {
  return activation.type->name.find('f') == std::string_view::npos;
}

Shape essential_shape(const SafetensorsEntry& activation) {
  Shape shape = activation.shape;
  std::erase(shape, 1);
  return shape;
}

bool is_blank(const SafetensorsEntry& activation, std::int64_t start) {
  const double first = activation.element(start);
  const bool is_masked = !(std::abs(first) < largest_amount);
  if (!is_masked && first != 0 && std::abs(first) != 1) return false;
  for (std::int64_t i = start + 1, count = element_count(activation.shape); i < count; ++i) {
    const double value = activation.element(i);
    if (is_masked ? std::abs(value) < largest_amount : value != first) return false;
  }
  return true;
}

std::string type_text(const SafetensorsEntry& activation) {
  return std::string(activation.type->name) + einloom::to_text(activation.shape);
}

CounterpartFinder::CounterpartFinder(const capture::Reader& reader,
                                     std::span<const std::int64_t> graphs, const Dataflow& flow,
                                     std::span<const SafetensorsEntry> activations)
    : reader_(reader), flow_(flow) {
  for (const SafetensorsEntry& activation : activations) {
    for (const std::int64_t count : comparable_counts(activation.shape)) by_count_[count];
  }
  for (const std::int64_t number : graphs) add_graph(reader.graph(number));
}

void CounterpartFinder::add_graph(const capture::GraphRecord& graph) {
  const std::vector<int> roots = find_roots(graph);
  std::vector<int> makers(graph.tensors.size(), none);
  std::vector<bool> seen(graph.tensors.size());
  const auto add = [&](int node, int tensor, capture::ValueId id) {
    const RecordedValue value{reader_, graph.tensors[tensor], id};
    const auto group = by_count_.find(element_count(value.tensor));
    if (seen[tensor] || group == by_count_.end() || !value.is_readable()) return;
    seen[tensor] = true;
    group->second.push_back({graph.number, node, tensor, flow_.index_of(graph.number, tensor),
                             value.tensor, id, take_samples(value)});
  };
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const capture::NodeRecord& record = graph.nodes[node];
    const TensorRecord& result = graph.tensors[record.tensor];
    makers[record.tensor] = node;
    if (computes_nothing(result)) {
      if (flow_[flow_.index_of(graph.number, record.tensor)].is_result) {
        add(node, record.tensor, value_of(graph, record.tensor, makers));
      }
      continue;
    }
    // Inputs and slices have a value only where they are read.
    for (std::size_t i = 0; i < result.sources.size(); ++i) {
      if (result.sources[i] == none || ignores_values(op_description(result), i)) continue;
      const int source = original_of(graph, result.sources[i]);
      const TensorRecord& root = graph.tensors[roots[source]];
      const bool is_slice = computes_nothing(graph.tensors[source]) &&
                            element_count(graph.tensors[source]) != element_count(root);
      if (is_weight(graph, root) || source != result.sources[i]) continue;
      if (is_slice || graph.tensors[source].op == "NONE") {
        add(makers[source] == none ? node : makers[source], source, record.inputs[i]);
      }
    }
    add(node, record.tensor, record.output);
  }
}

std::span<const Candidate> CounterpartFinder::with_count(std::int64_t count) const {
  return by_count_.at(count);
}

std::optional<Counterpart> CounterpartFinder::best_of(const SafetensorsEntry& activation,
                                                      std::span<const Candidate* const> candidates,
                                                      const Search& search) const {
  const double largest_error = search.largest_error;
  const Shape shape = essential_shape(activation);
  std::map<Shape, std::vector<Arrangement>> by_shape;
  std::vector<Finalist> best;
  for (const Candidate* candidate : candidates) {
    const auto [entry, is_new] = by_shape.try_emplace(essential_shape(candidate->record));
    if (is_new) entry->second = arrange(activation, entry->first);
    for (const Arrangement& arrangement : entry->second) {
      const bool reorders = arrangement.layout.kind != Layout::Kind::plain && entry->first == shape;
      if (reorders && !search.reorders_same_shape) continue;
      // Samples can be unlucky, so they get twice the room.
      const double bound =
          best.size() < finalists ? 4 * largest_error * largest_error : best.back().misfit;
      const double misfit = misfit_of(arrangement, *candidate, bound);
      if (misfit >= bound) continue;
      best.insert(std::ranges::upper_bound(best, misfit, {}, &Finalist::misfit),
                  {misfit, candidate, &arrangement.layout});
      best.resize(std::min(best.size(), finalists));
    }
  }
  std::optional<Counterpart> found;
  for (const auto& [misfit, candidate, layout] : best) {
    if (misfit > 16 * best.front().misfit) break;
    const Distance distance =
        measure({reader_, candidate->record, candidate->value}, activation, *layout);
    const double error = finite_error(distance);
    if (found ? error < finite_error(found->distance) : error <= largest_error) {
      found = {candidate, layout->kind, distance};
    }
  }
  return found;
}

std::optional<Counterpart> CounterpartFinder::compare(const SafetensorsEntry& activation,
                                                      int index) const {
  const std::int64_t count = element_count(activation.shape);
  const std::span<const Candidate> all = with_count(count);
  const auto found = std::ranges::find(all, index, &Candidate::index);
  if (found == all.end()) return std::nullopt;
  return Counterpart{.candidate = &*found,
                     .distance = measure({reader_, found->record, found->value}, activation,
                                         Layout{{count}, {1}})};
}

// Rounding may let a symmetric tensor fit a little better when it is transposed.
std::optional<Counterpart> CounterpartFinder::plainest_of(
    const SafetensorsEntry& activation, std::span<const Candidate* const> candidates) const {
  std::optional<Counterpart> found = best_of(activation, candidates, {});
  if (!found || found->layout == Layout::Kind::plain ||
      flow_[found->candidate->index].shape != essential_shape(activation)) {
    return found;
  }
  const std::optional<Counterpart> plainer =
      best_of(activation, candidates, {.reorders_same_shape = false});
  const double as_good = 2 * finite_error(found->distance) + rounding_error("f32");
  if (plainer && finite_error(plainer->distance) <= as_good) return plainer;
  found->in_order = compare(activation, found->candidate->index)->distance;
  return found;
}

// A last reshape or permutation can scramble values that were computed right. So where a result
// has the activation's shape and shows the node's values, the result is what counts.
Counterpart CounterpartFinder::as_handed_out(const SafetensorsEntry& activation,
                                             const Counterpart& found) const {
  const Shape shape = essential_shape(activation);
  std::vector<const Candidate*> results;
  for (const int index : flow_.results_showing(found.candidate->index)) {
    if (flow_[index].shape != shape) continue;
    if (index == found.candidate->index) return found;
    const std::span<const Candidate> all = with_count(element_count(shape));
    const auto result = std::ranges::find(all, index, &Candidate::index);
    if (result != all.end()) results.push_back(&*result);
  }
  if (results.empty()) return found;
  const std::optional<Counterpart> best = plainest_of(activation, results);
  return best ? *best : *compare(activation, results[0]->index);
}

std::optional<Counterpart> CounterpartFinder::find(const SafetensorsEntry& activation) {
  const std::int64_t whole = element_count(activation.shape);
  std::vector<const Candidate*> nearby;
  for (const std::int64_t count : comparable_counts(activation.shape)) {
    if (count < whole && is_blank(activation, whole - count)) continue;
    const std::span<const Candidate> all = with_count(count);
    const std::ptrdiff_t middle =
        std::ranges::lower_bound(all, cursor_, {}, &Candidate::position) - all.begin();
    for (std::ptrdiff_t i = std::max<std::ptrdiff_t>(middle - window, 0);
         i < std::min(middle + window, std::ssize(all)); ++i) {
      const FlowTensor& tensor = flow_[all[i].index];
      // A row cannot stand for a tensor that the capture has whole.
      const bool is_cut = count < whole && element_count(flow_[tensor.root].shape) == whole &&
                          flow_[tensor.root].computes;
      if (tensor.holds_integers == holds_integers(activation) && !is_cut) nearby.push_back(&all[i]);
    }
  }
  const std::optional<Counterpart> found = plainest_of(activation, nearby);
  if (!found) return std::nullopt;
  cursor_ = found->candidate->position();
  return as_handed_out(activation, *found);
}

Counterpart CounterpartFinder::find(const SafetensorsEntry& activation, const MapRule& rule) const {
  std::vector<const Candidate*> named;
  for (const std::int64_t count : comparable_counts(activation.shape)) {
    for (const Candidate& candidate : with_count(count)) {
      const bool is_leaf = candidate.record.op == "NONE";
      if (rule.accepts(candidate.graph, is_leaf ? none : candidate.node, candidate.record.name)) {
        named.push_back(&candidate);
      }
    }
  }
  const std::optional<Counterpart> found = best_of(activation, named, {.largest_error = INFINITY});
  if (!found) {
    fail(
        "{}: {:?} is no op of {} that computes as many elements as {:?} has, {}. `einloom info "
        "--nodes` lists the nodes",
        rule.place, rule.target, reader_.path(), activation.name, type_text(activation));
  }
  return *found;
}

}  // namespace einloom::inspect
