#include "inspect/runs/audit.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "inspect/referee/parts.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

/// Of storing a value as f32.
constexpr double f32_rounding = 0x1p-24;

/// What the memory of one owner is taken to hold.
struct Belief {
  std::shared_ptr<Bytes> bytes;
  /// Null while every element is exact.
  std::shared_ptr<Deviations> deviations;
  bool is_known = true;
};

/// The reference's view of one node, piece by piece.
struct Assessment {
  Precision precision;
  std::vector<Operation> parts;
  std::vector<Expectation> expectations;
  Comparison comparison;
};

bool is_poisoned(std::span<const std::byte> element) {
  return std::ranges::all_of(element, [](std::byte byte) { return byte == poison; });
}

bool holds_poison(const TensorRecord& tensor, const Bytes& value) {
  const Bytes elements = gather(tensor, value);
  for (std::size_t at = 0; at < elements.size(); at += tensor.block_bytes) {
    if (is_poisoned(std::span(elements).subspan(at, tensor.block_bytes))) return true;
  }
  return false;
}

bool holds_floats(const View& view) {
  const std::optional<DType> type = storable_type(view.type());
  return type && is_float(*type);
}

/// For all of `result`, whose elements outside the parts must stay as they are.
Expectation joined(const View& result, const Assessment& assessment) {
  Expectation whole{.values = result.decode(), .allowed = Values(result.elements())};
  for (std::size_t part = 0; part < assessment.parts.size(); ++part) {
    const Expectation& piece = assessment.expectations[part];
    for (std::int64_t i = 0; i < std::ssize(piece.values); ++i) {
      const Index at = assessment.parts[part].result.place(i);
      const std::int64_t position =
          ((at[3] * result.size(2) + at[2]) * result.size(1) + at[1]) * result.size(0) + at[0];
      whole.values[position] = piece.values[i];
      whole.allowed[position] = piece.allowed[i];
    }
  }
  const Comparison& seen = assessment.comparison;
  if (assessment.precision.capped && seen.elements >= fewest_capped_elements) {
    const double cap = largest_excused_share * seen.largest_expected;
    std::ranges::replace_if(whole.allowed, [&](double allowed) { return allowed > cap; }, cap);
  }
  return whole;
}

class Auditor {
 public:
  Auditor(const Excerpt& excerpt, const Evidence& evidence, Workers& workers,
          const std::function<void(AuditedNode)>& on_step)
      : excerpt_(excerpt),
        tensors_(excerpt.graph.tensors),
        evidence_(evidence),
        workers_(workers),
        on_step_(on_step),
        beliefs_(tensors_.size()) {}

  std::vector<Failure> run() && {
    const std::vector<int> nodes = excerpt_.computing_nodes();
    std::vector<int> last_uses(tensors_.size());
    for (const int node : nodes) {
      for (const int owner : owners_used_by(node)) last_uses[owner] = node;
    }
    for (const int node : nodes) {
      visit(node);
      for (const int owner : owners_used_by(node)) {
        if (last_uses[owner] == node) beliefs_[owner] = {};
      }
    }
    return std::move(failures_);
  }

 private:
  std::vector<int> owners_used_by(int node) const {
    std::vector<int> owners = {excerpt_.owner(excerpt_.graph.nodes[node].tensor)};
    for (const int source : excerpt_.result(node).sources) {
      if (source != none) owners.push_back(excerpt_.owner(source));
    }
    return owners;
  }

  Belief& belief_in(int tensor) {
    const int owner = excerpt_.owner(tensor);
    Belief& belief = beliefs_[owner];
    if (!belief.bytes) {
      const auto& input = excerpt_.inputs[owner];
      belief.bytes =
          std::make_shared<Bytes>(input ? input() : Bytes(span_bytes(tensors_[owner]), poison));
    }
    return belief;
  }

  std::span<std::byte> memory_of(int tensor) {
    if (element_count(tensors_[tensor]) == 0) return {};
    return std::span(*belief_in(tensor).bytes)
        .subspan(offset_in_owner(tensors_[tensor]), span_bytes(tensors_[tensor]));
  }

  Bytes copy_of(int tensor) {
    const std::span<const std::byte> memory = memory_of(tensor);
    return {memory.begin(), memory.end()};
  }

  void visit(int node) {
    const int index = excerpt_.graph.nodes[node].tensor;
    const TensorRecord& tensor = tensors_[index];
    bool knows_sources = true;
    Operation operation = make_operation(excerpt_.graph, tensor, [&](std::size_t i) {
      const TensorRecord& source = tensors_[tensor.sources[i]];
      const Belief& belief = belief_in(tensor.sources[i]);
      knows_sources = knows_sources && belief.is_known;
      return View(source, belief.bytes, offset_in_owner(source)).with(belief.deviations);
    });
    std::optional<Bytes> shown = evidence_.result(node);
    const bool is_shown = shown.has_value();
    const bool is_whole =
        is_shown && (!evidence_.has_gaps || !holds_poison(tensor, *shown) || excerpt_.keeps(node));
    const auto result =
        std::make_shared<const Bytes>(is_shown ? std::move(*shown) : copy_of(index));
    operation.result = View(tensor, result);
    const bool adopts = evidence_.builds_on_results || !holds_floats(operation.result);

    std::optional<Assessment> assessment;
    if (knows_sources)
      assessment = assess(node, operation, is_whole, on_step_ || !is_whole || !adopts);
    if (is_shown && assessment && assessment->comparison.wrong > 0) {
      failures_.push_back(
          {node, Symptom::values, assessment->comparison.problem(), assessment->comparison});
    }
    AuditedNode step = on_step_ ? begin_step(node, operation, assessment) : AuditedNode();

    Belief& belief = belief_in(index);
    if (is_whole && (adopts || !assessment)) {
      adopt(index, operation.result, *result);
    } else if (assessment && can_predict(operation, *assessment, is_shown)) {
      predict(index, *assessment, is_shown && adopts ? result.get() : nullptr);
    } else {
      belief.is_known = false;
    }
    for (const int source : ggml_ops::overwritten_sources(operation.op()))
      belief_in(tensor.sources[source]).is_known = false;
    if (!on_step_) return;
    if (is_whole || belief.is_known) step.output = is_whole ? *result : copy_of(index);
    on_step_(std::move(step));
  }

  AuditedNode begin_step(int node, const Operation& operation,
                         const std::optional<Assessment>& assessment) {
    const TensorRecord& tensor = excerpt_.result(node);
    AuditedNode step{.node = node};
    for (const int source : tensor.sources) {
      step.inputs.push_back(source != none && belief_in(source).is_known ? copy_of(source)
                                                                         : Bytes());
    }
    if (tensor.view_source != none) step.before = copy_of(excerpt_.graph.nodes[node].tensor);
    if (assessment) step.expectation = joined(operation.result, *assessment);
    return step;
  }

  std::optional<Assessment> assess(int node, const Operation& operation, bool is_whole,
                                   bool keeps_expectations) {
    Assessment assessment{.precision = precision_of(operation, evidence_.devices[node])};
    assessment.precision.may_skip = !is_whole;
    const bool steps =
        operation.facts().kind == ggml_ops::Kind::stepped ||
        (operation.result.lifted_type().dtype == DType::i32 && !sorts(operation.op()));
    if ((steps && assessment.precision.inherits) || !find_stray_index(operation).empty())
      return std::nullopt;

    assessment.parts = split_into_parts(operation);
    assessment.expectations.resize(assessment.parts.size());
    std::vector<std::future<Comparison>> comparisons;
    comparisons.reserve(assessment.parts.size());
    for (std::size_t i = 0; i < assessment.parts.size(); ++i) {
      comparisons.push_back(workers_.submit(Workers::Task([&, i] {
        return judge(assessment.parts[i], assessment.precision,
                     keeps_expectations ? &assessment.expectations[i] : nullptr);
      })));
    }
    for (const std::future<Comparison>& comparison : comparisons) comparison.wait();
    try {
      for (std::future<Comparison>& comparison : comparisons)
        assessment.comparison.merge(comparison.get());
    } catch (const Unfit&) {
      return std::nullopt;
    }
    apply_cap(assessment.comparison, assessment.precision);
    return assessment;
  }

  /// A device may sort uncertain keys another way, and then reads other rows.
  static bool can_predict(const Operation& operation, const Assessment& assessment, bool is_shown) {
    return storable_type(operation.result.type()) &&
           (is_shown || !sorts(operation.op()) || !assessment.precision.inherits);
  }

  void adopt(int index, const View& result, const Bytes& bytes) {
    const TensorRecord& tensor = tensors_[index];
    Belief& belief = belief_in(index);
    const Bytes elements = gather(tensor, bytes);
    scatter(tensor, elements, memory_of(index));
    if (elements.size() == belief.bytes->size()) belief = {.bytes = belief.bytes};
    for (std::int64_t i = 0;
         belief.deviations && tensor.block_elements == 1 && i < result.elements(); ++i) {
      (*belief.deviations)[(offset_in_owner(tensor) + result.byte_offset(i)) / 2] = 0;
    }
  }

  /// Takes the reference's values, except where `shown` has the device's.
  void predict(int index, const Assessment& assessment, const Bytes* shown) {
    const TensorRecord& tensor = tensors_[index];
    const DType type = *storable_type(*find_type(tensor));
    Belief& belief = belief_in(index);
    if (is_float(type) && !belief.deviations)
      belief.deviations = std::make_shared<Deviations>(belief.bytes->size() / 2 + 1);
    // The device may round the value to its type or pass it on as it is, and this rounds it too.
    const auto deviation = [&](const Expectation& expected, std::size_t i) {
      const double own = expected.deviations.empty() ? 0 : expected.deviations[i];
      const double value = expected.values[i];
      const double stored =
          4 * assessment.precision.result.variance(value) + std::pow(f32_rounding * value, 2);
      return std::isfinite(value) ? std::sqrt(own * own + stored) : 0;
    };
    const std::span<std::byte> memory = memory_of(index);
    for (std::size_t part = 0; part < assessment.parts.size(); ++part) {
      const Expectation& expected = assessment.expectations[part];
      for (std::int64_t i = 0; i < std::ssize(expected.values); ++i) {
        const std::int64_t at = assessment.parts[part].result.byte_offset(i);
        const bool is_written =
            shown != nullptr && !is_poisoned(std::span(*shown).subspan(at, tensor.block_bytes));
        if (is_written) {
          std::memcpy(&memory[at], &(*shown)[at], tensor.block_bytes);
        } else {
          store_element(&memory[at], 0, type, expected.values[i]);
        }
        if (belief.deviations)
          (*belief.deviations)[(offset_in_owner(tensor) + at) / 2] =
              static_cast<float>(is_written ? 0 : deviation(expected, i));
      }
    }
  }

  const Excerpt& excerpt_;
  const std::vector<TensorRecord>& tensors_;
  const Evidence& evidence_;
  Workers& workers_;
  const std::function<void(AuditedNode)>& on_step_;
  std::vector<Belief> beliefs_;  // by owner
  std::vector<Failure> failures_;
};

}  // namespace

std::vector<Failure> audit(const Excerpt& excerpt, const Evidence& evidence, Workers& workers,
                           const std::function<void(AuditedNode)>& on_step) {
  return Auditor(excerpt, evidence, workers, on_step).run();
}

}  // namespace einloom::inspect
