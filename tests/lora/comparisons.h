// What the tests of this folder share: seeded weights, quantized files, and comparing programs.
#pragma once

#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <map>

namespace einloom::testing {

using Arrays = std::map<std::string, Array>;

/// Values between -1 and 1 that depend on `seed` alone.
Array noise(const Shape& shape, std::uint64_t seed);

Weights weights_with(const Device& device, const Arrays& arrays);

/// Writes the arrays as ggml does: matrices in `format` ("q4_K", "f16"), the rest as f32.
std::string write_encoded(const std::string& path, const Arrays& arrays, const std::string& format);

/// The gradient of the loss on `batch` by each of `names`.
std::vector<Array> gradients_of(const Traced<Loss>& loss, const Weights& weights,
                                const std::vector<Array>& batch,
                                const std::vector<std::string>& names,
                                const TrainerOptions& options = {});

/// Whether the arrays agree, one by one, within the tolerance of `device`.
::testing::AssertionResult all_agree(const std::vector<Array>& actual,
                                     const std::vector<Array>& expected, const std::string& device);

}  // namespace einloom::testing
