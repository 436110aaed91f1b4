#include "models/merge/input_moments.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/random.h"

namespace einloom::models {
namespace {

const std::vector<Directions>& random_signs(std::size_t channels) {
  thread_local std::vector<Directions> signs;
  while (signs.size() < channels) {
    const std::uint64_t channel = signs.size();
    for (std::uint64_t i = 0; float& sign : signs.emplace_back())
      sign = random_uniform(channel, i++) < 0.5F ? -1 : 1;
  }
  return signs;
}

/// Of which only the lower triangle is read and written.
void factor_by_cholesky(std::vector<double>& matrix) {
  constexpr std::size_t n = moment_rank;
  double trace = 0;
  for (std::size_t i = 0; i < n; ++i) trace += matrix[i * n + i];
  for (std::size_t i = 0; i < n; ++i) {
    matrix[i * n + i] += 1e-6 * trace;  // a few inputs span fewer directions
    for (std::size_t j = 0; j <= i; ++j) {
      double sum = matrix[i * n + j];
      for (std::size_t k = 0; k < j; ++k) sum -= matrix[i * n + k] * matrix[j * n + k];
      matrix[i * n + j] = i == j ? std::sqrt(sum) : sum / matrix[j * n + j];
    }
  }
}

}  // namespace

void MomentSketch::add(std::span<const float> input) {
  double energy = 0;
  for (const float x : input) energy += x * x;
  if (!std::isnormal(energy)) return;
  product_.resize(input.size());
  diagonal_.resize(input.size());
  core_.resize(moment_rank * moment_rank);

  // Each token counts alike, or the huge activations of the first would hide all others.
  const auto weight = static_cast<float>(1 / energy);
  const std::vector<Directions>& signs = random_signs(input.size());
  Directions projected = {};
  for (std::size_t i = 0; i < input.size(); ++i) add_scaled(projected, input[i], signs[i]);
  for (std::size_t i = 0; i < input.size(); ++i) {
    add_scaled(product_[i], weight * input[i], projected);
    diagonal_[i] += weight * input[i] * input[i];
  }
  for (std::size_t i = 0; i < moment_rank; ++i) {
    for (std::size_t j = 0; j <= i; ++j)
      core_[i * moment_rank + j] += static_cast<double>(weight) * projected[i] * projected[j];
  }
}

InputMoments MomentSketch::moments() const {
  if (core_.empty() || !(core_.front() > 0)) return {};
  std::vector<double> factor = core_;
  factor_by_cholesky(factor);
  InputMoments moments{product_, diagonal_};
  for (std::size_t channel = 0; Directions& u : moments.u) {
    float& rest = moments.rest[channel++];
    for (std::size_t i = 0; i < moment_rank; ++i) {
      double sum = u[i];
      for (std::size_t j = 0; j < i; ++j) sum -= factor[i * moment_rank + j] * u[j];
      u[i] = static_cast<float>(sum / factor[i * moment_rank + i]);
      rest = std::max(rest - u[i] * u[i], 0.0F);
    }
  }
  return moments;
}

}  // namespace einloom::models
