// The table of op cases. cases_test.cpp turns each row into every check.
#pragma once

#include <einloom/layers.h>
#include <einloom/program.h>

#include "support/samples.h"

namespace einloom::testing {

using In = const std::vector<Tensor>&;

/// A function, and inputs at which it is smooth and well conditioned.
class Case {
 public:
  // Pointers rather than `std::function`, which takes long to compile for hundreds of lambdas.
  Case(const char* name, std::initializer_list<Sample> inputs, Tensor (*function)(In));
  Case(const char* name, std::initializer_list<Sample> inputs, Outputs (*function)(In));

  Outputs operator()(In x) const { return one_ != nullptr ? one_(x) : several_(x); }

  std::string name;
  std::vector<Sample> inputs;

 private:
  Tensor (*one_)(In) = nullptr;
  Outputs (*several_)(In) = nullptr;
};

using Cases = std::vector<Case>;

Cases elementwise_cases();
Cases movement_cases();
Cases indexing_cases();
Cases reduction_cases();
Cases layer_cases();
Cases attention_cases();
Cases window_cases();
Cases second_derivative_cases();

}  // namespace einloom::testing
