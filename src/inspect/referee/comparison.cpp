#include "inspect/referee/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "inspect/referee/product.h"
#include "inspect/referee/vectors.h"

namespace einloom::inspect {
namespace {

double error_between(double expected, double actual) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return 0;
  const double error = std::abs(expected - actual);
  return std::isnan(error) ? INFINITY : error;
}

double share_of(double allowed, double error) {
  const double share = error / allowed;
  return std::isnan(share) ? 0 : share;
}

void widen(Comparison& comparison, const Index& first, const Index& last) {
  for (int dimension = 0; dimension < 4; ++dimension) {
    const bool fresh = comparison.wrong == 0;
    std::int64_t& low = comparison.first[dimension];
    std::int64_t& high = comparison.last[dimension];
    low = fresh ? first[dimension] : std::min(low, first[dimension]);
    high = fresh ? last[dimension] : std::max(high, last[dimension]);
  }
}

double sum_of_squares(const Values& values) { return matrix_product(values, values, {1, 1})[0]; }

/// The usual case, in vectors: every element is finite, and within what it is allowed.
std::optional<Comparison> compare_right(const View& result, const Values& actual,
                                        const Values& expected, const Values& allowed) {
  const Values errors = tabulate(actual.size(), [a = actual.data(), e = expected.data()](auto i) {
    return std::abs(e[i] - a[i]);
  });
  const double error = largest_magnitude(errors);
  const double share =
      largest_magnitude(tabulate(errors.size(), [e = errors.data(), most = allowed.data()](auto i) {
        return share_of(most[i], e[i]);
      }));
  if (!std::isfinite(error) || share >= 1) return std::nullopt;
  Comparison comparison{.elements = std::ssize(actual),
                        .squared_error = sum_of_squares(errors),
                        .squared_expected = sum_of_squares(expected),
                        .largest_expected = largest_magnitude(expected),
                        .tolerance_used = share};
  if (error == 0) return comparison;
  const std::int64_t i = std::ranges::find(errors, error) - errors.begin();
  comparison.worst_excused = {result.place(i), expected[i], actual[i], allowed[i], error};
  return comparison;
}

}  // namespace

// Even from bf16, the sign, the exponent and seven bits of the payload survive widening.
bool is_poison(double value) { return std::bit_cast<std::uint64_t>(value) >> 45 == 0x7ffff; }

void Comparison::add_wrong(const Miss& miss) {
  widen(*this, miss.place, miss.place);
  if (miss.error > worst.error) worst = miss;
  tolerance_used = std::max(tolerance_used, share_of(miss.allowed, miss.error));
  ++wrong;
  if (is_poison(miss.actual)) ++unwritten;
}

void Comparison::merge(const Comparison& other) {
  if (other.wrong > 0) widen(*this, other.first, other.last);
  if (other.worst.error > worst.error) worst = other.worst;
  if (other.worst_excused.error > worst_excused.error) worst_excused = other.worst_excused;
  elements += other.elements;
  wrong += other.wrong;
  unwritten += other.unwritten;
  squared_error += other.squared_error;
  squared_expected += other.squared_expected;
  largest_expected = std::max(largest_expected, other.largest_expected);
  tolerance_used = std::max(tolerance_used, other.tolerance_used);
  reads_nan = reads_nan || other.reads_nan;
  holds_nan = holds_nan || other.holds_nan;
}

double Comparison::normalized_error() const {
  if (std::isinf(worst.error)) return INFINITY;
  return squared_error == 0 ? 0 : squared_error / squared_expected;
}

std::string Comparison::problem() const {
  std::string text =
      fmt::format("{} of {} elements {} wrong", wrong, elements, wrong == 1 ? "is" : "are");
  return unwritten == 0 ? text : fmt::format("{}; {} never written", text, unwritten);
}

Comparison compare(const View& result, const Values& actual, const Values& expected,
                   const Values& allowed) {
  if (const std::optional<Comparison> right = compare_right(result, actual, expected, allowed))
    return *right;
  Comparison comparison{.elements = std::ssize(actual)};
  for (std::int64_t i = 0; i < comparison.elements; ++i) {
    const double error = error_between(expected[i], actual[i]);
    const auto miss = [&] {
      return Miss{result.place(i), expected[i], actual[i], allowed[i], error};
    };
    const bool finite = std::isfinite(expected[i]) && std::isfinite(actual[i]);
    if (error > allowed[i]) {
      comparison.add_wrong(miss());
    } else if (finite && error > comparison.worst_excused.error) {
      comparison.worst_excused = miss();
    }
    comparison.tolerance_used = std::max(comparison.tolerance_used, share_of(allowed[i], error));
    if (std::isnan(actual[i])) comparison.holds_nan = true;
    if (std::isfinite(expected[i])) {
      comparison.largest_expected = std::max(comparison.largest_expected, std::abs(expected[i]));
    }
    if (!finite) continue;
    comparison.squared_error += error * error;
    comparison.squared_expected += expected[i] * expected[i];
  }
  return comparison;
}

}  // namespace einloom::inspect
