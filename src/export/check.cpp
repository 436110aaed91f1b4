#include "export/check.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "storage/interchange.h"
#include "storage/mapped_file.h"

namespace einloom::exporting {
namespace {

/// Cut off or repeated along each axis.
Array tiled(const Array& example, const Shape& shape) {
  Array result(example.dtype(), shape);
  const std::size_t width = size_of(example.dtype());
  const Shape strides = row_major_strides(example.shape());
  for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
    std::int64_t source = 0, left = i;
    for (std::size_t axis = shape.size(); axis-- > 0; left /= shape[axis])
      source += left % shape[axis] % example.shape()[axis] * strides[axis];
    std::copy_n(&example.bytes()[source * width], width, &result.bytes()[i * width]);
  }
  return result;
}

/// Where sizes are 1 or otherwise smallest, the nodes differ most from those that were traced.
std::set<AxisSizes> small_sizes(const Signature& signature) {
  if (signature.axes.empty()) return {};
  AxisSizes least(signature.all_axes.size()), small = least;
  for (std::int64_t steps = 1; const int index : signature.axes) {
    const ExportAxis& axis = signature.all_axes[index];
    least[index] = smallest_size(axis);
    small[index] = std::min(least[index] + steps++ * axis.multiple, largest_size(axis));
  }
  std::set<AxisSizes> all = {least, small};
  for (const int axis : signature.axes) {
    AxisSizes sizes = small;
    sizes[axis] = least[axis];
    all.insert(sizes);
  }
  return all;
}

void write_input(const std::string& path, const Array& array) {
  const bool is_real = is_float(array.dtype());
  const auto read = [&] {
    const Array converted = array.as(is_real ? DType::f32 : DType::i32);
    return std::vector(converted.bytes().begin(), converted.bytes().end());
  };
  write_npy(path, {"", is_real ? "f32" : "i32", array.shape(), read});
}

/// Nothing if the file has another number of elements.
std::optional<Array> read_result(const std::string& path, DType dtype, const Shape& shape) {
  constexpr std::size_t before_header = 10;
  Array array(dtype, shape);
  const MappedFile file(path);
  const std::span<const std::byte> bytes = file.bytes();
  const std::size_t header =
      std::to_integer<std::size_t>(bytes[8]) + 256 * std::to_integer<std::size_t>(bytes[9]);
  if (bytes.size() != before_header + header + array.bytes().size()) return {};
  std::ranges::copy(bytes.last(array.bytes().size()), array.bytes().begin());
  return array;
}

double mean_square(const std::vector<double>& values) {
  double sum = 0;
  for (const double x : values) sum += std::isfinite(x) ? x * x : 0;
  return sum / static_cast<double>(values.size());
}

/// Relative to `expected`, or to `usual` if that is larger: a few values may be near 0 by chance.
double error_of(const std::optional<Array>& actual, const Array& expected, const Array& usual) {
  if (!actual) return INFINITY;
  const std::vector<double> got = actual->values(), wanted = expected.values();
  const bool is_real = is_float(expected.dtype());
  double sum = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    // ggml's ops may drop a NaN.
    if (got[i] != wanted[i] && !std::isnan(wanted[i]))
      sum += is_real ? std::pow(got[i] - wanted[i], 2) : 1;
  }
  const double mean = sum / static_cast<double>(got.size());
  if (!is_real) return mean;
  const double scale = std::max(mean_square(wanted), mean_square(usual.values()));
  return std::isnan(mean) ? INFINITY : std::sqrt(mean / (scale > 0 ? scale : 1));
}

std::string file_of(const ExportedCommand& command, std::size_t call, std::string_view kind) {
  return command.folder() / fmt::format("{}-{}", call, kind);
}

std::string file_of(const ExportedCommand& command, std::size_t call, std::string_view kind,
                    std::size_t index) {
  return fmt::format("{}{}.npy", file_of(command, call, kind), index);
}

}  // namespace

Check::Check(SourceModel& source, std::span<const Signature> signatures,
             const StoredTensors& tensors, std::span<const std::set<AxisSizes>> doubtful)
    : signatures_(signatures) {
  for (const StoredTensor& tensor : tensors.all()) {
    if (tensor.is_state) state_names_.push_back(tensor.name);
  }
  const auto note_states = [&] {
    for (const std::string& name : state_names_)
      calls_.back().states.push_back(source.current_state(name));
  };
  for (std::size_t i = 0; i < signatures.size(); ++i) {
    Call& call =
        calls_.emplace_back(Call{i, signatures[i].example_sizes, examples_of(signatures[i])});
    call.results = source.run(i, call.inputs);
    for (const Array& result : call.results) {
      if (std::ranges::any_of(result.values(), [](double x) { return std::isnan(x); }))
        fail("export_model: {} gives NaN on its examples, so its export cannot be checked",
             describe(call));
    }
  }
  note_states();
  for (std::size_t i = 0; i < signatures.size(); ++i) {
    std::set<AxisSizes> sizes = small_sizes(signatures[i]);
    sizes.insert(doubtful[i].begin(), doubtful[i].end());
    sizes.erase(signatures[i].example_sizes);
    for (const AxisSizes& other : sizes) add_call(source, i, other);
  }
  // A second call reuses the graph, and reads what the first has written.
  if (!state_names_.empty() && calls_.size() == signatures.size())
    add_call(source, signatures.size() - 1, signatures.back().example_sizes);
  if (calls_.size() > signatures.size()) note_states();
}

void Check::add_call(SourceModel& source, std::size_t function, const AxisSizes& sizes) {
  const Signature& signature = signatures_[function];
  Call call = {function, sizes};
  for (const ExportInput& input : signature.function->inputs)
    call.inputs.push_back(tiled(input.example, signature.shape_of(call.inputs.size(), sizes)));
  // An index may be out of range, since the cache is full or the example's position is too late.
  enum Attempt { as_it_is, after_reset, with_zeros };
  for (const Attempt attempt : {as_it_is, after_reset, with_zeros}) {
    call.resets_first = attempt != as_it_is;
    if (call.resets_first) source.reset_state();
    for (Array& input : call.inputs) {
      if (attempt == with_zeros && tensor_type(input.dtype()) == DType::i32)
        input = Array(input.dtype(), input.shape());
    }
    try {
      call.results = source.run(function, call.inputs);
      break;
    } catch (const Error& error) {
      if (attempt == with_zeros) fail_at_sizes(error, signature, sizes);
    }
  }
  calls_.push_back(std::move(call));
}

void Check::run(const ExportedCommand& command) const {
  std::vector<std::string> steps;
  for (std::size_t c = 0; c < calls_.size(); ++c) {
    const Call& call = calls_[c];
    if (call.resets_first) steps.emplace_back("--reset");
    steps.push_back(signatures_[call.function].function->name);
    for (std::size_t i = 0; i < call.inputs.size(); ++i)
      write_input(steps.emplace_back(file_of(command, c, "input", i)), call.inputs[i]);
    for (std::size_t i = 0; i < call.results.size(); ++i)
      steps.push_back(file_of(command, c, "result", i));
    if (!call.states.empty())
      steps.insert(steps.end(), {"--save-state", file_of(command, c, "state")});
  }
  const std::optional<std::string> failure = command.run(steps);
  if (!failure) return;
  std::size_t reached = 0;
  for (std::size_t c = 0; c + 1 < calls_.size(); ++c) {
    if (may_exist(file_of(command, c, "result", 0)) || may_exist(file_of(command, c, "state", 0)))
      reached = c + 1;
  }
  fail("export_model: the exported C failed, in {} or after it: {}", describe(calls_[reached]),
       *failure);
}

std::vector<double> Check::errors_of(const ExportedCommand& command, const Interface& interface,
                                     const Tolerance& tolerance) const {
  run(command);
  std::vector<double> reported;
  for (std::size_t c = 0; c < calls_.size(); ++c) {
    const Call& call = calls_[c];
    const bool is_example = c < signatures_.size();
    const auto judge = [&](const std::string& what, const std::string& path, DType in_file,
                           const Array& expected, const Array& usual) {
      const double error = error_of(read_result(path, in_file, expected.shape()), expected, usual);
      const bool is_judged =
          is_float(expected.dtype()) || tolerance.covers_integers || std::isinf(error);
      if (!is_judged || error <= tolerance.relative) return error;
      fail(
          "export_model: in {}, {} of the exported C differs from the source by {:.3g} {}, and "
          "ExportOptions::{} is {}{}",
          describe(call), what, error, tolerance.weights, tolerance.option, tolerance.relative,
          is_example
              ? ""
              : ". If the source has other code for this size, keep it out of the axes' range");
    };
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      const Array& expected = call.results[i];
      const double error = judge("the result " + interface.functions[call.function].outputs[i],
                                 file_of(command, c, "result", i),
                                 is_float(expected.dtype()) ? DType::f32 : expected.dtype(),
                                 expected, calls_[call.function].results[i]);
      if (is_example) reported.push_back(error);
    }
    double worst = 0;
    for (std::size_t i = 0; i < call.states.size(); ++i) {
      const Array& expected = call.states[i];
      worst = std::max(
          worst,
          judge(fmt::format("the state {:?}", state_names_[i]), file_of(command, c, "state", i),
                expected.dtype() == DType::i32 ? DType::i32 : DType::f32, expected, expected));
    }
    if (is_example && !call.states.empty()) reported.push_back(worst);
  }
  return reported;
}

std::vector<std::string> Check::other_calls() const {
  std::vector<std::string> texts;
  texts.reserve(calls_.size());
  for (const Call& call : std::span(calls_).subspan(signatures_.size()))
    texts.push_back(describe(call));
  return texts;
}

}  // namespace einloom::exporting
