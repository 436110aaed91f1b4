// The C that `explain` prints is compiled, and must compute what the reference does.
#include <dlfcn.h>
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "ggml/ggml_devices.h"
#include "support/command.h"
#include "support/files.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

Finished explain(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {built_program("einloom"), "explain"});
  return run_command(arguments);
}

/// Compiles the C at the end of `explanation`, and checks its function against the reference.
void check_code(const std::string& explanation, const std::string& name,
                const Traced<Outputs>& function, const std::vector<Array>& inputs) {
  const std::vector<Array> expected = Program(function, Device::open("reference"))(inputs);
  std::string call = name + "(ctx";
  for (std::size_t i = 0; i < inputs.size(); ++i) call += fmt::format(", in[{}]", i);
  call = expected.size() == 1 ? "*out = " + call + ")" : call + ", out)";
  const std::string source = fmt::format(
      "{}\nvoid entry(struct ggml_context * ctx, struct ggml_tensor ** in, "
      "struct ggml_tensor ** out) {{ {}; }}\n",
      explanation.substr(explanation.find("#include")), call);

  EXPECT_EQ(source.find("->op ="), std::string::npos) << "an op lacks its constructor\n" << source;

  const TemporaryFolder folder;
  const Finished compiled = run_command(
      {EINLOOM_C_COMPILER, "-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", "-isystem",
       EINLOOM_GGML_HEADERS, write_file(folder / "code.c", source), "-o", folder / "code.so"});
  ASSERT_EQ(compiled.status, 0) << compiled.err << source;
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen((folder / "code.so").c_str(), RTLD_NOW), dlclose);
  ASSERT_TRUE(library) << dlerror();

  HostProgram host("ggml:CPU");
  std::vector<ggml_tensor*> operands(inputs.size());
  std::ranges::transform(inputs, operands.begin(), [&](const Array& x) { return host.input(x); });
  std::vector<ggml_tensor*> results(expected.size());
  using Entry = void (*)(ggml_context*, ggml_tensor**, ggml_tensor**);
  reinterpret_cast<Entry>(dlsym(library.get(), "entry"))(host.context(), operands.data(),
                                                         results.data());
  const std::vector<Array> actual = host.run(results);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(has_values(actual[i], expected[i], 1e-5)) << "result " << i << " of\n" << source;
  }
}

TEST(Explain, PrintsTheAxesTheGraphAndCodeThatRuns) {
  const char* expression = "b c (h p) (w q) -> b (c p q) h w";
  const Finished run = explain({"id", expression, "2x3x8x6", "p=4", "q=2"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_TRUE(
      run.out.starts_with("axes:\n  b = 2\n  c = 3\n  h = 2\n  p = 4\n  q = 2\n  w = 3\n  output "
                          "[2 24 2 3]\n\ngraph:\n"))
      << run.out;
  check_code(run.out, "build_id",
             [&](Trace&, Tensor x) { return id(expression, x, axis("p", 4), axis("q", 2)); },
             {reals({2, 3, 8, 6}).draw(0)});
}

TEST(Explain, KnowsThatCoordinatesAreIntegersAndShowsWhatRunsOnTheHost) {
  const char* expression = "[h w] c, p [2] -> p c";
  const Finished run = explain({"get_at", expression, "4x5x3", "6x2"});
  EXPECT_NE(run.out.find("// on the host: ggml multiplies no integers"), std::string::npos);
  check_code(
      run.out, "build_get_at",
      [&](Trace&, Tensor x, Tensor places) { return get_at(expression, x, places, lenient); },
      {reals({4, 5, 3}).draw(0), integers({6, 2}, -1, 4).draw(1)});
}

TEST(Explain, GivesTheCodeOfAWholeProgram) {
  const auto function = [](Trace& t, Tensor x, Tensor places) -> Outputs {
    const Group group = t.group("a name that ends a comment\n\\");
    Tensor trained = attention(rope(rms_norm(x)), x, layer_norm(x), {.causal = true});
    Tensor looked_up = take(x, places, 1, lenient);
    return {gradients(sum(trained * trained) + sum(gelu(looked_up)), {x})[0],
            attention(x, x, x, {.causal = true}),
            scatter(x, reshape(places + 1, {1, 2, 1, 1}), looked_up, 1, lenient),
            max(softmax(x[{Slice{}, Slice{}, Slice{}, Slice{{}, {}, 2}}]), 1)};
  };
  const std::vector inputs = {reals({2, 3, 2, 4}).draw(0), Array::of(DType::i32, {2}, {2, 0})};
  check_code(Program(function, Device::open("ggml:CPU")).explain(inputs), "build_graph", function,
             inputs);
}

TEST(Explain, ViewsLargeIntegersAsHalvesAndClampsOnlyCopies) {
  const auto function = [](Trace&, Tensor x, Tensor counts) -> Outputs {
    return {cast(x * 3, DType::i32) + counts, x};
  };
  const std::vector inputs = {Array::of(DType::f32, {3}, {1.5, -2.5, 7}),
                              Array::of(DType::i32, {3}, {16777217, -5, 70000})};
  const std::string text = Program(function, Device::open("ggml:CPU")).explain(inputs);
  EXPECT_NE(text.find("->type = GGML_TYPE_F16;"), std::string::npos);
  EXPECT_NE(text.find("ggml_clamp(ctx, t"), std::string::npos);
  check_code(text, "build_graph", function, inputs);
}

TEST(Explain, AnswersInJsonAndTakesTypesAndLists) {
  const Finished run = explain({"dot", "b (s p)... [c], d [c] -> b s... p... d", "2x4x6x256",
                                "q4_K:8x256", "p=2,3", "--json"});
  const auto answer = nlohmann::json::parse(run.out);
  EXPECT_EQ(answer["axes"].dump(), R"({"b":2,"c":256,"d":8,"p":[2,3],"s":[2,2]})");
  EXPECT_EQ(answer["outputs"].dump(), "[[2,2,2,2,3,8]]");
  EXPECT_NE(answer["ggml"].get<std::string>().find("ggml_mul_mat(ctx, x1, "), std::string::npos);
}

TEST(Explain, RefusesBadInputWithTheCause) {
  const std::pair<std::vector<std::string>, std::string> mistakes[] = {
      {{"dot", "b [c], d [c] -> b d", "2x3", "4x5"}, "axis c is 3 in the first input but 5"},
      {{"blur", "a", "3"}, "\"blur\""},
      {{"sum", "a [b]", "3,4"}, "cannot read \"3,4\""},
      {{"sum", "a [b]", "3x"}, "cannot read \"3x\""},
      {{"sum", "a [b]", "3x4", "a=many"}, "cannot read \"a=many\""},
      {{"sum", "a [b]", "a=3"}, "give the shape of each input"},
      {{"sum", "a [b]", "99999999x99999999"}, "past the limit"},
      {{"sum", "a [b]", "f64:3x4"}, "\"f64\""},
      {{"sum", "a [b]", "q4_0:3x4"}, "multiple of 32"},
      {{"sum", "[a] b", "999999x999999"}, "2^31 - 1"},
  };
  for (const auto& [arguments, cause] : mistakes) {
    const Finished run = explain(arguments);
    EXPECT_EQ(run.status, 2) << cause;
    EXPECT_EQ(run.out, "");
    EXPECT_NE(run.err.find(cause), std::string::npos) << run.err;
  }
}

}  // namespace
}  // namespace einloom::testing
