// Writing the source of one kernel.
#pragma once

#include <fmt/format.h>

#include "targets/cuda/launches.h"

namespace einloom::cuda {

inline constexpr int usual_threads = 256;

/// The type of an element in a kernel's memory, as "BFloat".
std::string_view memory_type(DType dtype);
/// An expression for exactly this value.
std::string literal(double value, DType dtype);

/// Sizes and strides are written into the source, where the compiler folds them, and addresses are
/// its parameters. So the layers of a model share their kernels.
class KernelWriter {
 public:
  /// `header` is one of kernels/.
  KernelWriter(Launches& launches, std::string_view header)
      : launches_(launches), header_(header) {}

  // Each adds a parameter that points at the first element, and gives its name.
  std::string read(const plan::Access& access) { return parameter(reading(access)); }
  std::string write(const plan::Access& access) { return parameter(writing(access)); }
  // The same as the `Rows` of kernels/indexing.cuh, with the first two strides.
  std::string read_rows(const plan::View& view) { return rows(read(view), view, "const "); }
  std::string write_rows(const plan::View& view) { return rows(write(view), view, ""); }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::vformat(format.get(), fmt::make_format_args(args...)));
  }
  /// Starts a block after a line.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::vformat(format.get(), fmt::make_format_args(args...)) + " {");
    ++depth_;
  }
  void close();

  /// Adds the launch, on the grid that `kernel` gives. Its name is completed with a digest.
  void launch(Kernel kernel, std::string label);
  /// The same with at least `threads` threads in blocks of the usual size.
  void launch(std::string_view name, std::int64_t threads);

 private:
  std::string parameter(const Operand& operand);
  std::string rows(const std::string& pointer, const plan::View& view,
                   std::string_view qualifier) const;
  std::string parameter_list() const;
  void append(const std::string& text);

  Launches& launches_;
  std::string_view header_;
  std::vector<Operand> operands_;
  std::string body_;
  int depth_ = 1;
};

}  // namespace einloom::cuda
