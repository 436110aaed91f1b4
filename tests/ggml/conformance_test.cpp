// einx's cases, spliced and under the strict option.
#include <einloom/ggml.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "ggml/ggml_devices.h"
#include "support/command.h"
#include "support/files.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using nlohmann::json;
using EinxCases = DeviceTest;
ON_EVERY_GGML_DEVICE(EinxCases);

/// Those that have a result, and compute it from tensors.
std::vector<json> valid_cases() {
  std::vector<json> cases;
  std::ifstream file(EINLOOM_SOURCE_DIR "/tests/data/notation/cases.jsonl");
  for (std::string line; std::getline(file, line);) {
    json c = json::parse(line);
    const std::string op = c["op"];
    if (!c.contains("error") && !op.starts_with("solve") && op != "matches") cases.push_back(c);
  }
  return cases;
}

/// ggml has no bool, so those are f32.
Array array_of(const json& tensor) {
  std::vector<double> values;
  for (const json& value : tensor["data"]) {
    values.push_back(value.is_string()    ? std::stod(value.get<std::string>())
                     : value.is_boolean() ? static_cast<double>(value.get<bool>())
                                          : value.get<double>());
  }
  return Array::of(tensor["dtype"] == "int32" ? DType::i32 : DType::f32, tensor["shape"], values);
}

detail::SplicedArgument setting_of(const json& c, const std::string& name, const json& value) {
  if (value.is_boolean()) return ReduceOptions{.keepdims = value};
  if (name == "shift" && c["op"] == "roll")
    return Shift{value.is_array() ? value : json::array({value})};
  if (!value.is_array()) return axis(name, value.get<std::int64_t>());
  if (value.empty() || !value[0].is_array()) return axis(name, value.get<Shape>());
  return axis(name, value.get<std::vector<Shape>>());
}

/// The same values, with the axes in memory in the reverse order.
ggml_tensor* permuted_input(HostProgram& host, const Array& values) {
  Shape shape = values.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const auto reverse = [](Trace&, Tensor x) { return permute(x, {3, 2, 1, 0}); };
  const Array stored = Program(reverse, Device::open("reference"))(values.reshaped(shape))[0];
  return ggml_permute(host.context(), host.input(stored), 3, 2, 1, 0);
}

bool fits_ggml(const json& c) {
  return std::ranges::all_of(c["inputs"], [&](const json& input) {
    const bool is_condition =
        c["op"] == "where" || c["op"] == "logical_and" || c["op"] == "logical_or";
    return input["shape"].size() <= 4 && !input["data"].empty() &&
           (input["dtype"] != "bool" || is_condition);
  });
}

void check_spliced(const json& c, HostProgram& host, bool permuted, double share) {
  std::vector<detail::SplicedArgument> arguments;
  for (const json& input : c["inputs"]) {
    const Array values = array_of(input);
    arguments.emplace_back(
        ggml::Ranked{permuted ? permuted_input(host, values) : host.input(values),
                     static_cast<int>(values.shape().size())});
  }
  for (const auto& [name, value] : c["params"].items()) {
    arguments.push_back(setting_of(c, name, value));
  }
  std::vector<ggml_tensor*> results(c["outputs"].size());
  detail::splice_notation(host.context(), c["op"].get<std::string>(), c["expr"].get<std::string>(),
                          arguments, results);
  const std::vector<Array> actual = host.run(results);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double> expected = array_of(c["outputs"][i]).values();
    EXPECT_TRUE(
        are_within(actual[i].values(), expected, share * std::max(1.0, scale_of(expected))));
  }
}

TEST_P(EinxCases, PassWhenSplicedOnContiguousAndPermutedInputs) {
  int spliced = 0;
  for (const json& c : valid_cases()) {
    if (!fits_ggml(c)) continue;
    SCOPED_TRACE(c["id"].get<std::string>() + ": " + c["expr"].get<std::string>());
    HostProgram host(GetParam());
    // A spliced product does not know its device, so it cannot avoid Vulkan's tiles.
    const bool has_tiles = GetParam() != "ggml:CPU" && (c["op"] == "dot" || c["op"] == "einsum");
    const double share = tolerance_of(GetParam() + (has_tiles ? " with tiles" : "")).f32;
    for (bool permuted : {false, true}) check_spliced(c, host, permuted, share);
    ++spliced;
  }
  EXPECT_GT(spliced, 800);
}

TEST_P(EinxCases, OfFloatIdDotSumAndSoftmaxNeedNoHost) {
  std::string lines;
  int asked = 0;
  for (const json& c : valid_cases()) {
    const bool is_basic =
        c["op"] == "id" || c["op"] == "dot" || c["op"] == "sum" || c["op"] == "softmax";
    const auto is_float = [](const json& input) { return input["dtype"] == "float32"; };
    if (!is_basic || !std::ranges::all_of(c["inputs"], is_float)) continue;
    lines += c.dump() + "\n";
    ++asked;
  }
  const TemporaryFolder folder;
  const Finished run =
      run_command({built_program("notation-cases"), "--device", GetParam(), "--strict"},
                  write_file(folder / "cases.jsonl", lines));
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_GT(asked, 200);
  EXPECT_EQ(std::ranges::count(run.out, '\n'), asked);
  EXPECT_EQ(run.out.find("\"error\""), std::string::npos);
}

}  // namespace
}  // namespace einloom::testing
