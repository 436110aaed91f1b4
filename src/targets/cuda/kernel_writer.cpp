#include "targets/cuda/kernel_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/random.h"

namespace einloom::cuda {

std::string_view memory_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return "float";
    case DType::f16: return "Half";
    case DType::bf16: return "BFloat";
    case DType::i32: return "int";
    case DType::boolean: return "bool";
    case DType::u8: return "unsigned char";
    case DType::i64: break;
  }
  return "Key";  // programs have no i64, so only sorting and offsets do
}

std::string literal(double value, DType dtype) {
  const double exact = convert(value, dtype);
  if (dtype == DType::boolean) return exact != 0 ? "true" : "false";
  if (!is_float(dtype)) return fmt::format("int({})", static_cast<std::int64_t>(exact));
  if (std::isnan(exact)) return "not_a_number()";
  if (std::isinf(exact)) return exact > 0 ? "infinity()" : "-infinity()";
  return fmt::format("{:a}F", exact);
}

void KernelWriter::append(const std::string& text) {
  body_.append(2 * static_cast<std::size_t>(depth_), ' ').append(text).push_back('\n');
}

void KernelWriter::close() {
  --depth_;
  append("}");
}

std::string KernelWriter::parameter(const Operand& operand) {
  operands_.push_back(operand);
  return fmt::format("p{}", operands_.size() - 1);
}

std::string KernelWriter::rows(const std::string& pointer, const plan::View& view,
                               std::string_view qualifier) const {
  return fmt::format("Rows<{}{}>{{{}, {}, {}}}", qualifier, memory_type(launches_.dtype(view)),
                     pointer, view.strides[0], view.strides[1]);
}

std::string KernelWriter::parameter_list() const {
  std::vector<std::string> parameters;
  for (const Operand& operand : operands_) {
    const bool changes = std::ranges::any_of(operands_, [&](const Operand& other) {
      return other.written && other.buffer == operand.buffer;
    });
    parameters.push_back(fmt::format("{}{}* {}p{}", operand.written ? "" : "const ",
                                     memory_type(launches_.plan().buffers[operand.buffer].dtype),
                                     changes ? "" : "__restrict__ ", parameters.size()));
  }
  return fmt::format("{}", fmt::join(parameters, ", "));
}

void KernelWriter::launch(Kernel kernel, std::string label) {
  const std::string function = fmt::format("({}) {{\n{}}}\n", parameter_list(), body_);
  const std::uint64_t grid = random_bits(kernel.blocks, kernel.threads);
  kernel.name += fmt::format("_{:016x}", named_key(grid, function));
  kernel.source = fmt::format("#include \"{}\"\nKERNEL({}) {}{}", header_, kernel.threads,
                              kernel.name, function);
  launches_.add({fmt::format("{} <<<{}, {}>>>", label, kernel.blocks, kernel.threads),
                 launches_.gpu().routine(kernel), std::move(operands_)});
}

void KernelWriter::launch(std::string_view name, std::int64_t threads) {
  launch({.name = std::string(name),
          .blocks = divide_up(threads, usual_threads),
          .threads = usual_threads},
         std::string(name));
}

}  // namespace einloom::cuda
