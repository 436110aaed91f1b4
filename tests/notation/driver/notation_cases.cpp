// Answers einx conformance cases: a JSON object on each line in, and one on each line out.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shape.h"

namespace einloom {
namespace {

using detail::Argument;
using Json = nlohmann::ordered_json;

DType dtype_named(const std::string& name) {
  if (name == "float32") return DType::f32;
  if (name == "int32") return DType::i32;
  if (name == "bool") return DType::boolean;
  fail("the dtype {:?} is none of float32, int32 and bool", name);
}

double read_number(const Json& value) {
  if (value == "inf") return INFINITY;
  if (value == "-inf") return -INFINITY;
  if (value == "nan") return NAN;
  return value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
}

Array read_array(const Json& tensor) {
  std::vector<double> values;
  for (const Json& value : tensor.at("data")) values.push_back(read_number(value));
  return Array::of(dtype_named(tensor.at("dtype")), tensor.at("shape").get<Shape>(), values);
}

Json write_number(double value, DType dtype) {
  if (dtype == DType::boolean) return value != 0;
  if (dtype != DType::f32) return static_cast<std::int64_t>(value);
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

Json write_array(const Array& array) {
  Json data = Json::array();
  for (const double value : array.values()) data.push_back(write_number(value, array.dtype()));
  const char* dtype = array.dtype() == DType::f32       ? "float32"
                      : array.dtype() == DType::boolean ? "bool"
                                                        : "int32";
  return {{"dtype", dtype}, {"shape", array.shape()}, {"data", data}};
}

Json write_sizes(const Shape& shape, const Shape& sizes) {
  return {{"dtype", "int32"}, {"shape", shape}, {"data", sizes}};
}

Argument read_parameter(const std::string& op, const std::string& name, const Json& value) {
  if (name == "keepdims" && value.is_boolean()) return ReduceOptions{.keepdims = value};
  if (name == "shift" && op == "roll") {
    return value.is_array() ? Shift{value.get<Shape>()} : shift(value.get<std::int64_t>());
  }
  if (!value.is_array()) return axis(name, value.get<std::int64_t>());
  if (value.empty() || !value[0].is_array()) return axis(name, value.get<Shape>());
  return axis(name, value.get<std::vector<Shape>>());
}

class Case {
 public:
  explicit Case(const Json& json) : op_(json.at("op")), text_(json.at("expr")), json_(json) {
    const Json parameters = json.value("params", Json::object());
    for (const auto& [name, value] : parameters.items()) {
      parameters_.push_back(read_parameter(op_, name, value));
    }
  }

  Json answer(const Device& device) const {
    if (op_ == "solve_axes") return axes();
    if (op_ == "solve_shapes") return shapes();
    if (op_ != "matches") return outputs(device);
    const bool fits = detail::query_matches(text_, query_arguments());
    return {
        {"outputs", Json::array({write_array(Array::of(DType::boolean, {}, {fits ? 1. : 0.}))})}};
  }

 private:
  Json outputs(const Device& device) const {
    std::vector<Array> arrays;
    for (const Json& input : json_.at("inputs")) arrays.push_back(read_array(input));
    Program program(
        [&](Trace&, const std::vector<Tensor>& tensors) {
          std::vector<Argument> arguments(tensors.begin(), tensors.end());
          for (const Argument& parameter : parameters_) arguments.push_back(parameter);
          return detail::call_notation(op_, text_, arguments);
        },
        device);
    Json results = Json::array();
    for (const Array& result : program(arrays)) results.push_back(write_array(result));
    return {{"outputs", results}};
  }

  std::vector<Argument> query_arguments() const {
    std::vector<Argument> arguments = parameters_;
    for (const Json& input : json_.at("inputs")) {
      arguments.push_back(input.is_null() ? Argument(std::nullopt)
                                          : Argument(input.at("shape").get<Shape>()));
    }
    return arguments;
  }

  Json shapes() const {
    Json results = Json::array();
    for (const Shape& shape : detail::query_shapes(text_, query_arguments())) {
      results.push_back(write_sizes({std::ssize(shape)}, shape));
    }
    return {{"outputs", results}};
  }

  Json axes() const {
    Json names = Json::array();
    Json results = Json::array();
    for (const AxisSize& solved : detail::query_axes(text_, query_arguments()).all) {
      names.push_back(solved.name);
      results.push_back(write_sizes(solved.lengths, solved.sizes));
    }
    return {{"output_names", names}, {"outputs", results}};
  }

  std::string op_;
  std::string text_;
  const Json& json_;
  std::vector<Argument> parameters_;
};

const char* name_of(NotationError::Kind kind) {
  switch (kind) {
    case NotationError::Kind::syntax: return "syntax";
    case NotationError::Kind::rank: return "rank";
    case NotationError::Kind::size: return "size";
    case NotationError::Kind::semantic: break;
  }
  return "semantic";
}

// A line that cannot be answered gets the error "failed", and the others are still answered.
int answer_all(const Device& device) {
  int status = 0;
  std::string line;
  for (int number = 1; std::getline(std::cin, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    Json reply = {{"id", nullptr}};
    try {
      const Json json = Json::parse(line);
      reply["id"] = json.at("id");
      reply.update(Case(json).answer(device));
    } catch (const NotationError& error) {
      reply["error"] = name_of(error.kind());
    } catch (const std::exception& error) {
      fmt::print(stderr, "notation-cases: line {}: {}\n", number, error.what());
      reply["error"] = "failed";
      status = 2;
    }
    std::cout << reply << '\n';
  }
  return status;
}

}  // namespace
}  // namespace einloom

int main(int argc, char** argv) {
  CLI::App app("Answers the einx conformance cases on standard input, one JSON line for each.");
  std::string device = "reference";
  app.add_option("--device", device, "Where the cases run")->capture_default_str();
  einloom::DeviceOptions options;
  app.add_flag("--strict", options.strict,
               "Fail a case of which a ggml device runs any part on the host");
  try {
    app.parse(argc, argv);
    return einloom::answer_all(einloom::Device::open(device, options));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const einloom::Error& error) {
    fmt::print(stderr, "notation-cases: {}\n", error.what());
    return 2;
  }
}
