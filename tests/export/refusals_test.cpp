// What an export refuses, and what it does with odd names and with files that exist.
#include <gtest/gtest.h>

#include <filesystem>

#include "export/shipped.h"
#include "support/errors.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

/// Whether exporting a function of `x[n 4]`, with n up to 40, fails with these words and no file.
::testing::AssertionResult is_refused(const Traced<Outputs>& function,
                                      std::initializer_list<std::string_view> words,
                                      ExportOptions options = {}) {
  const TemporaryFolder scratch;
  if (options.axes.empty()) options.axes = {{"n", 40}};
  const std::vector<ExportFunction> functions = {
      {"run", function, {{"x", reals({6, 4}).draw(1), "n"}}}};
  auto result = fails_with(
      [&] { ship(scratch / "a/net", functions, Weights(source_device()), options); }, words);
  return scratch.names().empty() ? result : ::testing::AssertionFailure() << "it left files";
}

Tensor doubled(Trace& /*t*/, const Tensor& x) { return x * 2; }

TEST(ExportRefusals, ACustomOpNamesItsLine) {
  const std::string line = "refusals_test.cpp:" + std::to_string(__LINE__ + 1);
  const auto noisy = [](Trace& t, const Tensor& x) { return x + t.uniform(x.shape()); };
  EXPECT_TRUE(is_refused(noisy, {line, "custom op", "random numbers"}));
}

TEST(ExportRefusals, SizesAtWhichTheCodeWouldBeWrong) {
  const auto short_table = [](Trace& t, const Tensor& x) {
    return x + embedding(t.arange(x.size(0)), t.weight("places", {32, 4}, init::ones));
  };
  EXPECT_TRUE(is_refused(short_table, {"embedding", "index 39", "run at n = 40"}));
  const auto loop = [](Trace&, const Tensor& x) {
    Tensor total = x[0];
    for (std::int64_t i = 1; i < x.size(0); ++i) total = tanh(total) + x[i];
    return total;
  };
  EXPECT_TRUE(is_refused(loop, {"refusals_test.cpp:", "other nodes for each size"}));
  const auto from_host = [](Trace& t, const Tensor& x) {
    return x + t.constant(reals(x.shape()).draw(1));
  };
  EXPECT_TRUE(is_refused(from_host, {"constant", "differ with a run-time size"}));
  const auto capped = [](Trace&, const Tensor& x) {
    return slice(x, 0, {0, std::min<std::int64_t>(x.size(0), 30)}) * 2;
  };
  EXPECT_TRUE(is_refused(capped, {"n = 3", "differs from the source"}));
  const auto one_apart = [](Trace&, const Tensor& x) { return x.size(0) == 1 ? x * 3 : x * 2; };
  EXPECT_TRUE(is_refused(one_apart, {"run at n = 1", "differs from the source by 0.333"}));
  const auto long_apart = [](Trace&, const Tensor& x) { return x.size(0) > 35 ? tanh(x) : x * 2; };
  EXPECT_TRUE(is_refused(long_apart, {"run at n = 39", "differs from the source"}));
}

TEST(ExportRefusals, WeightsThatRoundingSpoils) {
  // The result is what f16 lacks of each weight.
  const auto cancelling = [](Trace& t, const Tensor& x) {
    return linear(x, t.weight("w", {4, 4}, init::constant(1.0004))) - sum("n [c] -> n 1", x);
  };
  EXPECT_TRUE(is_refused(cancelling, {"with f16 weights", "quantized_tolerance"}));
  const TemporaryFolder scratch;
  const ExportReport report =
      ship(scratch / "kept", {{"run", cancelling, {{"x", reals({6, 4}).draw(1)}}}},
           Weights(source_device()), {.keep_f32 = {"w"}});
  EXPECT_EQ(count_of(report.text, "with 1 f32 tensors"), 1) << report.text;
  EXPECT_EQ(count_of(report.text, "Never loaded or trained: \"w\""), 1);
}

TEST(ExportRefusals, OptionsThatMakeNoSense) {
  EXPECT_TRUE(is_refused(doubled, {"\"q9\" is none of"}, {.type = "q9"}));
  EXPECT_TRUE(is_refused(doubled, {"Try \"my_net\""}, {.name = "My Net"}));
  EXPECT_TRUE(is_refused(doubled, {"has the max 0"}, {.axes = {{"n"}}}));
  EXPECT_TRUE(is_refused(doubled, {"n = 6", "max 5"}, {.axes = {{"n", 5}}}));
  EXPECT_TRUE(
      is_refused(doubled, {"\"n\", which ExportOptions::axes lacks"}, {.axes = {{"m", 9}}}));
  EXPECT_TRUE(
      is_refused(doubled, {"no input names the axis \"m\""}, {.axes = {{"n", 9}, {"m", 9}}}));
  EXPECT_TRUE(is_refused(doubled, {"no adapters"}, {.lora = LoraOptions()}));
  EXPECT_TRUE(is_refused(doubled, {"\"w\" matches no weight"}, {.keep_f32 = {"w"}}));
  EXPECT_TRUE(is_refused(doubled, {"no device \"Abacus\". It has:", "CPU"}, {.device = "Abacus"}));
}

TEST(ExportedFolder, NamesStayText) {
  const TemporaryFolder scratch;
  const Weights weights(source_device());
  const std::string long_name(70, 'n');
  const auto odd = [&](Trace& t, const Tensor& x, const Tensor& bytes) {
    Tensor y = x + bytes.as(DType::f32);
    for (const char* name : {"*/ \"\n#error ?\?/", "int", "", "0", "é\\"}) {
      const Group group = t.group(name);
      y = tanh(y * t.weight("NAN", {4}, init::normal(1)));
    }
    return y * t.weight("a" + long_name, {4}, init::normal(1)) +
           t.weight("b" + long_name, {4}, init::normal(1));
  };
  const std::vector<Array> inputs = {reals({3, 4}).draw(1),
                                     Array::of(DType::u8, {4}, {0, 1, 2, 3})};
  const std::string folder = scratch / "9 ${odd}; name";
  ship(folder, {{"run", odd, {{"ctx", inputs[0], "t0"}, {"class", inputs[1]}}, {"model"}}}, weights,
       {.axes = {{"t0", 9}}});
  const Array expected = Program(odd, weights)(inputs)[0];
  EXPECT_LT(relative_error(Shipped(folder, "n_9_odd_name").call("run", inputs, expected), expected),
            1e-5);
}

TEST(ExportedFolder, OnlyAnEarlierExportIsReplaced) {
  const TemporaryFolder scratch;
  const Array x = reals({2, 4}).draw(1);
  const auto export_as = [&](const char* weight, std::int64_t outputs) {
    const auto layer = [=](Trace& t, const Tensor& in) {
      return linear(in, t.weight(weight, {outputs, 4}, init::he));
    };
    ship(scratch.path(), {{"run", layer, {{"x", x}}}}, Weights(source_device()),
         {.name = "net", .type = "f32"});
    return read_file(scratch / "net.gguf");
  };
  write_file(scratch / "notes.txt", "mine");
  for (const char* name : {"net.gguf", "CMakeLists.txt"}) {
    write_file(scratch / name, "mine");
    EXPECT_TRUE(fails_with([&] { export_as("w", 3); }, {name, "would be lost"}));
    EXPECT_EQ(read_file(scratch / name), "mine");
    std::filesystem::remove(scratch / name);
  }
  const std::string renamed = export_as("other", 3), wider = export_as("w", 5),
                    own = export_as("w", 3);
  EXPECT_EQ(scratch.names(),
            (std::vector<std::string>{"CMakeLists.txt", "net-run.c", "net-runtime.h", "net.c",
                                      "net.gguf", "net.h", "notes.txt"}));

  Shipped shipped(scratch.path(), "net");
  const std::string input = shipped.input(x);
  const auto refusal = [&](const std::string& model, const std::string& output) {
    write_file(scratch / "net.gguf", model);
    const Finished finished = shipped.run({"run", input, output});
    return finished.status == 2 ? finished.err : "";
  };
  EXPECT_EQ(count_of(refusal(renamed, shipped.output()), "has no tensor \"w\""), 1);
  EXPECT_EQ(count_of(refusal(wider, shipped.output()), "\"w\" is f32 ne=[4, 5, 1, 1], but"), 1);
  EXPECT_EQ(count_of(refusal(own.substr(0, own.size() - 40), shipped.output()), "ends before"), 1);
  EXPECT_EQ(count_of(refusal("text", shipped.output()), "not a GGUF file"), 1);
  EXPECT_EQ(count_of(refusal(own, input), "would be lost"), 1);

  write_file(scratch / "net.c", read_file(scratch / "net.c") + "// an edit\n");
  EXPECT_TRUE(fails_with([&] { export_as("w", 3); }, {"net.c", "would be lost"}));
}

}  // namespace
}  // namespace einloom::testing
