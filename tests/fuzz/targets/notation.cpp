// The input is a call of the notation, which is solved and lowered. Its lines are the operation,
// the expression, and then the arguments:
//   f 2 3, i 2 3, b 2 3   a tensor of f32, i32 or bool
//   ?                     an operand whose shape the expression decides
//   keepdims
//   shift 1 2
//   =c 4, =c 4 5          the size of an axis, or the sizes of its repetitions
#include <einloom/notation.h>
#include <fmt/ranges.h>

#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "fuzz/target.h"
#include "ops/builder.h"

namespace einloom::fuzz {
namespace {

using detail::Argument;
using Json = nlohmann::json;

Argument read_argument(const std::string& line, Builder& builder, bool is_query) {
  std::istringstream words(line);
  std::string word;
  words >> word;
  const Shape numbers(std::istream_iterator<std::int64_t>(words), {});
  if (word == "keepdims") return ReduceOptions{.keepdims = true};
  if (word == "shift") return Shift{numbers};
  if (word.starts_with('=')) {
    return numbers.size() == 1 ? axis(word.substr(1), numbers[0]) : axis(word.substr(1), numbers);
  }
  if (is_query) return word == "?" ? Argument(std::nullopt) : Argument(numbers);
  if (word == "?") {
    return TensorFactory([&](const Shape& shape) { return builder.argument({DType::f32, shape}); });
  }
  const DType dtype = word == "i" ? DType::i32 : word == "b" ? DType::boolean : DType::f32;
  return builder.argument({dtype, numbers});
}

void read(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::string operation, expression;
  std::getline(lines, operation);
  std::getline(lines, expression);
  const bool is_query = operation == "matches" || operation.starts_with("solve_");
  const auto builder = std::make_shared<Builder>();
  std::vector<Argument> arguments;
  for (std::string line; std::getline(lines, line);)
    arguments.push_back(read_argument(line, *builder, is_query));

  if (operation == "matches") {
    detail::query_matches(expression, arguments);
  } else if (operation == "solve_shapes") {
    detail::query_shapes(expression, arguments);
  } else if (operation == "solve_axes") {
    detail::query_axes(expression, arguments);
  } else {
    builder->finish(detail::call_notation(operation, expression, arguments));
  }
}

/// Nothing if the lines cannot say it: a list of one size, or lists of lists.
std::optional<std::string> seed_of(const Json& example) {
  std::string seed =
      fmt::format("{}\n{}\n", example["op"].get<std::string>(), example["expr"].get<std::string>());
  for (const Json& input : example["inputs"]) {
    seed += input.is_null() ? "?\n"
                            : fmt::format("{:.1} {}\n", input["dtype"].get<std::string>(),
                                          fmt::join(input["shape"].get<Shape>(), " "));
  }
  for (const auto& [name, value] : example["params"].items()) {
    if (value.is_boolean()) {
      if (value) seed += name + '\n';
      continue;
    }
    if (value.is_array() && !value.empty() && (value.size() == 1 || value[0].is_array())) return {};
    const Shape numbers = value.is_array() ? value.get<Shape>() : Shape{value.get<std::int64_t>()};
    seed += fmt::format("{}{} {}\n", name == "shift" ? "" : "=", name, fmt::join(numbers, " "));
  }
  return seed;
}

Seeds seeds() {
  Seeds seeds = {"einsum\n...ij,jk->...ik\nf 4 2 3\nf 3 5\n",
                 "dot\nb [c], d [c] -> b d\nf 2 3\n?\n=d 4\n",
                 "cross_entropy\nb [k], b -> b\nf 2 3\ni 2\n", "rms_norm\nb [c...]\nf 2 3 4\n"};
  std::ifstream cases(data_path("notation/cases.jsonl"));
  for (std::string line; std::getline(cases, line);) {
    const Json example = Json::parse(line);
    if (!example.contains("outputs")) continue;
    if (const auto seed = seed_of(example)) seeds.push_back(*seed);
  }
  return seeds;
}

}  // namespace

const Target notation_target{"notation", read, seeds};

}  // namespace einloom::fuzz
