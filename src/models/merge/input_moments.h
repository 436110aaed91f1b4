// The second moments of a weight's inputs, which say how much an error in the weight shows.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace einloom::models {

/// A few directions hold most of the inputs' energy. This many are kept.
inline constexpr std::size_t moment_rank = 64;
using Directions = std::array<float, moment_rank>;

inline void add_scaled(Directions& sum, float scale, const Directions& term) {
  for (std::size_t i = 0; i < moment_rank; ++i) sum[i] += scale * term[i];
}

/// The sum of `x xᵀ` over the inputs, as `U Uᵀ + diag(rest)`. Both have an entry for each channel.
struct InputMoments {
  std::vector<Directions> u;
  std::vector<float> rest;
};

/// Nyström's approximation, which sees each input once and keeps none.
class MomentSketch {
 public:
  void add(std::span<const float> input);
  /// Empty if every input was zero.
  InputMoments moments() const;

 private:
  // With the random signs S[channels rank] and the moments H:
  std::vector<Directions> product_;  // H S
  std::vector<double> core_;         // Sᵀ H S
  std::vector<float> diagonal_;
};

}  // namespace einloom::models
