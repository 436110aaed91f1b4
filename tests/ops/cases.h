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

/// The inputs that the case's name picks.
std::vector<Array> inputs_of(const Case& c);
/// Whether any input is differentiated.
bool has_gradients(const Case& c);
/// The factor on each element of an output, in the sum whose gradient is checked.
Array factors(const Shape& shape, std::size_t output);
/// Gives the outputs and then, if asked, the gradient by each differentiated input.
Traced<Outputs> function_of(const Case& c, bool differentiate);

using Cases = std::vector<Case>;

Cases elementwise_cases();
Cases movement_cases();
Cases indexing_cases();
Cases reduction_cases();
Cases layer_cases();
Cases attention_cases();
Cases expert_cases();
Cases recurrence_cases();
Cases window_cases();
Cases resizing_cases();
Cases sequence_cases();
Cases second_derivative_cases();
/// Those of all the families above.
const Cases& all_cases();

}  // namespace einloom::testing
