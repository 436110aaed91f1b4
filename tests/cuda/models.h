// Small models in the manner of the benchmark's, and data for them.
#pragma once

#include <einloom/einloom.h>

namespace einloom::testing {

struct SmallModel {
  std::string name;
  Traced<Loss> loss;
  std::vector<Array> batch;
};

SmallModel small_perceptron();
SmallModel small_convolutional();
/// Its matrices are "block.N.NAME", and all have rows of a multiple of 32.
SmallModel small_transformer(int layers = 2);

}  // namespace einloom::testing
