// Running tests, and plain ggml graphs, on ggml's devices.
#pragma once

#include <einloom/array.h>
#include <ggml-cpp.h>

#include "support/devices.h"
#include "targets/ggml/target.h"

namespace einloom::testing {

/// A program that uses ggml as its own: a context without data, and a scheduler.
class HostProgram {
 public:
  /// `device` is a name such as "ggml:CPU".
  explicit HostProgram(const std::string& device);

  ggml_context* context() const { return context_.get(); }
  /// A contiguous tensor of at most four axes, stored as `type`.
  ggml_tensor* input(const Array& values, ggml_type type);
  /// In the type of the values.
  ggml_tensor* input(const Array& values);
  /// The values of contiguous results, each with the four axes of its `ne`.
  std::vector<Array> run(const std::vector<ggml_tensor*>& results);

 private:
  std::vector<ggml_backend_ptr> backends_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  ggml_context_ptr context_;
};

/// The bytes of `values` in a ggml type that is no integer.
std::vector<std::byte> encoded(const Array& values, ggml_type type);
/// What is left of `values` after that.
Array after_encoding(const Array& values, ggml_type type);

/// Whether a result of `HostProgram::run` has the values of `expected`, whatever its axes.
::testing::AssertionResult has_values(const Array& actual, const Array& expected, double share);

}  // namespace einloom::testing

#define ON_EVERY_GGML_DEVICE(Suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(einloom::ggml_target::device_names()), \
                           einloom::testing::device_test_name)
