// Small models of each kind, exported and then run without einloom.
#include <gtest/gtest.h>

#include <cmath>

#include "export/shipped.h"
#include "support/errors.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

constexpr std::int64_t width = 64, heads = 2, capacity = 24, vocabulary = 50;

Tensor dense(Trace& t, std::string_view name, const Tensor& x, std::int64_t outputs) {
  const Group group = t.group(name);
  const Tensor weight = t.weight("weight", {outputs, x.size(-1)}, init::glorot);
  return linear(x, weight, t.weight("bias", {outputs}, init::normal(0.1)));
}

Tensor in_heads(const Tensor& x) { return id("b t (h d) -> b t h d", x, axis("h", heads)); }

/// Listens once, and then decodes with a KV cache and tied embeddings, as Whisper does.
struct Listener {
  static Tensor memory(Trace& t) {
    return t.state("memory", {1, 6, heads, width / heads}, DType::f16);
  }

  static Outputs listen(Trace& t, const Tensor& sound) {
    for (int layer = 0; layer < 3; ++layer) {
      const Group block = t.group("block", layer);
      t.update(memory(t), in_heads(dense(t, "hear", sound, width)).as(DType::f16));
    }
    return {};
  }

  static Tensor cached(Trace& t, std::string_view name, const Tensor& slots, const Tensor& x) {
    const Tensor cache = t.state(name, {1, capacity, heads, width / heads});
    Tensor next = set_at("b [s] h d, t, b t h d", cache, slots, in_heads(x));
    t.update(cache, next);
    return next;
  }

  static Tensor decode(Trace& t, const Tensor& tokens, const Tensor& start) {
    const Tensor words = t.weight("words", {vocabulary, width}, init::normal(0.5));
    const Tensor slots = start + t.arange(tokens.size(1));
    Tensor x = embedding(tokens, words) +
               embedding(slots, t.weight("places", {capacity, width}, init::normal(0.5)));
    for (int layer = 0; layer < 3; ++layer) {
      const Group block = t.group("block", layer);
      const Tensor normal = layer_norm(x);
      const Tensor queries = in_heads(dense(t, "query", normal, width));
      const Tensor keys = cached(t, "keys", slots, dense(t, "key", normal, width));
      const Tensor values = cached(t, "values", slots, dense(t, "value", normal, width));
      Tensor mixed = attention(queries, keys, values, {.causal = true, .offset = start});
      mixed += attention(queries, memory(t), memory(t));
      x += dense(t, "out", gelu(id("b t h d -> b t (h d)", mixed)), width);
    }
    return linear(layer_norm(x), words);
  }
};

Array position(double start) { return Array::of(DType::i32, {}, {start}); }
Array some_tokens(const Shape& shape) {
  return integers(shape, 1, vocabulary - 1).draw(shape.back());
}

constexpr std::string_view users_program = R"(
#include <cstdio>
#include "listener.h"
int main(int, char** argv) {
  const listener_options options = {"CPU", 1};
  listener_model* model = listener_load(argv[1], &options);
  const int32_t tokens[LISTENER_DECODE_TOKENS_COUNT(2)] = {3, 4};
  float logits[LISTENER_DECODE_LOGITS_COUNT(2)];
  if (!model || listener_decode(model, LISTENER_MAX_LENGTH + 1, tokens, 0, logits)) return 1;
  std::puts(listener_error());
  if (!listener_decode(model, 2, tokens, 0, logits)) return 1;
  std::printf("%f", logits[sizeof logits / sizeof *logits - 1]);
  listener_free(model);
}
)";

TEST(ExportedModels, ADecoderKeepsItsCachesAndBuildsWithCMake) {
  const TemporaryFolder scratch;
  const Weights weights(source_device());
  const Array sound = reals({1, 6, 32}).draw(1);
  const ExportReport report =
      ship(scratch / "listener",
           {{"listen", Listener::listen, {{"sound", sound}}},
            {"decode",
             Listener::decode,
             {{"tokens", some_tokens({1, 4}), "_ length"}, {"start", position(0)}},
             {"logits"}}},
           weights, {.type = "Q8_0", .axes = {{"length", capacity}}});
  ASSERT_EQ(report.differences.size(), 2) << report.text;
  EXPECT_EQ(report.differences[0].name, "decode: logits");
  EXPECT_LT(report.differences[0].unquantized, 1e-3);
  EXPECT_GT(report.differences[0].quantized, 2e-3);
  EXPECT_LT(report.differences[0].quantized, 0.03);
  EXPECT_EQ(count_of(report.text, "16 q8_0"), 1) << report.text;
  EXPECT_EQ(weights.get("block.0.keys").values(), std::vector<double>(capacity * width));

  const std::string code = read_file(scratch / "listener/listener.c");
  EXPECT_EQ(count_of(code, "for (int i = 0; i < 3; ++i)"), 2) << code;
  EXPECT_EQ(count_of(code, "ggml_set_rows"), 2);
  EXPECT_EQ(count_of(code, "block[3];"), 1);

  Program listen(Listener::listen, weights), decode(Listener::decode, weights);
  const double last = decode(Array::of(DType::i32, {1, 2}, {3, 4}), position(0))[0].values().back();
  listen(sound);
  Shipped shipped(scratch / "listener", "listener");
  std::vector<std::string> steps = {"listen", shipped.input(sound)};
  std::vector<std::pair<std::string, Array>> expected;
  for (double start = 0; const std::int64_t length : {9, 1, 1, 13}) {
    const Array tokens = some_tokens({1, length});
    steps.insert(steps.end(), {"decode", shipped.input(tokens), shipped.input(position(start)),
                               shipped.output()});
    expected.emplace_back(steps.back(), decode(tokens, position(start))[0]);
    start += static_cast<double>(length);
  }
  for (const std::string& device : ggml_device_names()) {
    const Finished finished = shipped.run(steps, device);
    ASSERT_EQ(finished.status, 0) << device << finished.err;
    for (const auto& [path, logits] : expected)
      EXPECT_LT(relative_error(Shipped::read(path, logits), logits), 0.03) << device;
  }

  const auto refusal = [&](const Array& tokens, double start) {
    const Finished finished = shipped.run(
        {"decode", shipped.input(tokens), shipped.input(position(start)), shipped.output()});
    return finished.status == 2 ? finished.err : "";
  };
  EXPECT_EQ(count_of(refusal(some_tokens({1, 3}), 22), "start is 22, but must be from 0 to 21"), 1);
  EXPECT_EQ(count_of(refusal(Array::of(DType::i32, {1, 2}, {1, 50}), 0), "tokens holds 50"), 1);
  EXPECT_EQ(count_of(refusal(some_tokens({2, 3}), 0), "axis 0 has size 2, but needs 1"), 1);

  write_file(scratch / "main.cpp", users_program);
  write_file(scratch / "CMakeLists.txt",
             "cmake_minimum_required(VERSION 3.14)\nproject(user CXX)\nadd_subdirectory(listener)\n"
             "add_executable(user main.cpp)\ntarget_link_libraries(user listener)\n");
  const std::string build = scratch / "build";
  Finished built = run_command(
      {EINLOOM_CMAKE, "-S", scratch.path(), "-B", build, "-DCMAKE_PREFIX_PATH=" + ggml_prefix()});
  ASSERT_EQ(built.status, 0) << built.out << built.err;
  built = run_command({EINLOOM_CMAKE, "--build", build});
  ASSERT_EQ(built.status, 0) << built.out << built.err;
  const Finished ran = run_command({build + "/user", scratch / "listener/listener.gguf"});
  ASSERT_EQ(ran.status, 0) << ran.err;
  EXPECT_TRUE(ran.out.starts_with("length is 25, but must be from 1 to 24\n")) << ran.out;
  EXPECT_NEAR(std::stod(ran.out.substr(ran.out.find('\n'))), last, 0.3);
  EXPECT_EQ(run_command({build + "/listener/listener-run", "--help"}).status, 0);
}

Tensor embed_sentences(Trace& t, const Tensor& tokens, const Tensor& mask) {
  const Tensor places = t.weight("places", {40, width}, init::normal(0.5));
  Tensor x = embedding(tokens, t.weight("words", {1024, width}, init::normal(0.5)));
  x += slice(places, 0, {0, tokens.size(1)});
  for (int layer = 0; layer < 2; ++layer) {
    const Group block = t.group("layer", layer);
    const Tensor all = in_heads(dense(t, "mix", x, width));
    const Tensor mixed = attention(all, all, all, {.mask = id("b t -> b 1 1 t", mask)});
    x = layer_norm(x + id("b t h d -> b t (h d)", mixed));
  }
  return mean("b [t] c", x) + var(x, 1) + x[{Slice{}, -1}];
}

TEST(ExportedModels, AnEncoderTakesAnyBatchAndLength) {
  const TemporaryFolder scratch;
  const Weights weights(source_device());
  const auto inputs = [](const Shape& shape) {
    Array mask = flags(shape).draw(2);
    for (std::int64_t row = 0; row < shape[0]; ++row) mask.data<bool>()[row * shape[1]] = true;
    return std::vector{some_tokens(shape), mask};
  };
  const std::vector<Array> example = inputs({2, 6});
  ship(scratch / "encoder",
       {{"embed",
         embed_sentences,
         {{"tokens", example[0], "batch length"}, {"mask", example[1], "batch length"}}}},
       weights, {.axes = {{"batch", 16}, {"length", 40}}});
  Shipped shipped(scratch / "encoder", "encoder");
  Program source(embed_sentences, weights);
  for (const std::string& device : ggml_device_names()) {
    for (const Shape& shape : {Shape{1, 40}, Shape{9, 2}}) {
      const Array expected = source(inputs(shape))[0];
      EXPECT_LT(relative_error(shipped.call("embed", inputs(shape), expected, device), expected),
                5e-3)
          << device;
    }
  }
}

Tensor convolve_and_normalize(Trace& t, std::string_view name, const Tensor& x,
                              std::int64_t channels, int stride) {
  const Group group = t.group(name);
  const Tensor kernels = t.weight("weight", {channels, x.size(1), 3, 3}, init::he);
  const Tensor y = convolution(x, kernels, {}, {.stride = stride, .padding = 1});
  const Tensor variance = t.state("variance", {channels, 1, 1}, DType::f32, init::constant(2));
  return relu(y * rsqrt(variance) + t.weight("shift", {channels, 1, 1}, init::normal(0.1)));
}

Tensor classify_images(Trace& t, const Tensor& images) {
  Tensor x =
      max_pool(convolve_and_normalize(t, "conv1", images, 8, 1), 3, {.stride = 2, .padding = 1});
  x = convolve_and_normalize(t, "conv2", x, 32, 2);
  const Tensor head = t.weight("head", {32, 10}, init::glorot);
  return dot("b [c], [c] k -> b k", mean("b c [h w]", x), head);
}

TEST(ExportedModels, AStridedAxisNeedsItsMultiple) {
  const TemporaryFolder scratch;
  const Weights weights(source_device());
  const std::vector<ExportFunction> functions = {
      {"classify", classify_images, {{"images", reals({1, 3, 8, 16}).draw(1), "batch _ _ side"}}}};
  EXPECT_TRUE(fails_with(
      [&] { ship(scratch / "net", functions, weights, {.axes = {{"batch", 8}, {"side", 64}}}); },
      {"models_test.cpp:", "max_pool", "`multiple`"}));
  EXPECT_EQ(scratch.names(), std::vector<std::string>());

  ship(scratch / "net", functions, weights,
       {.type = "q8_0", .axes = {{"batch", 8}, {.name = "side", .max = 64, .multiple = 4}}});
  const std::string code = read_file(scratch / "net/net.c");
  EXPECT_EQ(count_of(code, "ggml_conv_2d_direct"), 1) << code;
  EXPECT_EQ(count_of(code, "ggml_sqrt") + count_of(code, "ggml_mul("), 0);
  EXPECT_EQ(count_of(code, "\"head.transposed\", RT_WEIGHT, GGML_TYPE_Q8_0"), 1);
  Shipped shipped(scratch / "net", "net");
  for (const std::string& device : ggml_device_names()) {
    for (const Shape& shape : {Shape{1, 3, 8, 4}, Shape{6, 3, 8, 36}}) {
      const Array images = reals(shape).draw(3),
                  expected = Program(classify_images, weights)(images)[0];
      EXPECT_LT(relative_error(shipped.call("classify", {images}, expected, device), expected),
                0.03)
          << device;
    }
  }
  const Finished odd =
      shipped.run({"classify", shipped.input(reals({1, 3, 8, 10}).draw(1)), shipped.output()});
  EXPECT_EQ(count_of(odd.err, "side is 10, but must be a multiple of 4"), 1) << odd.err;
}

TEST(ExportedModels, NumbersFollowTheSizes) {
  const TemporaryFolder scratch;
  // With 5 rows, at which it is traced first, the term is 0. Only an even count misaligns the view.
  const auto function = [](Trace& t, const Tensor& x) {
    const auto rows = static_cast<double>(x.size(0));
    const Tensor padded = pad(x, {{0, x.size(0)}, {0, 0}});
    const Tensor last = linear(x[-1], t.weight("w", {32, 32}, init::glorot));
    return cat({padded * (1 / std::sqrt(rows)), x * 3 + (rows - 5)}, 0) + last;
  };
  const Weights weights(source_device());
  ship(scratch / "net", {{"run", function, {{"x", reals({4, 32}).draw(1), "rows"}}}}, weights,
       {.type = "f32", .axes = {{"rows", 100}}});
  Shipped shipped(scratch / "net", "net");
  for (const std::string& device : ggml_device_names()) {
    for (const std::int64_t rows : {5, 62}) {
      const Array x = reals({rows, 32}).draw(2), expected = Program(function, weights)(x)[0];
      EXPECT_LT(relative_error(shipped.call("run", {x}, expected, device), expected), 1e-3)
          << device;
    }
  }
}

TEST(ExportedModels, AdaptersAreMerged) {
  const TemporaryFolder scratch;
  Weights weights(source_device());
  const auto first = [](Trace& t, const Tensor& x) { return dense(t, "first", x, 32); };
  const auto second = [](Trace& t, const Tensor& x) { return dense(t, "second", x, 32); };
  const Array x = reals({3, 32}).draw(1);
  const LoraOptions lora = {.targets = {"second.*"}, .rank = 2};
  const Array base = Program(second, weights, {lora})(x)[0];
  weights.set("second.weight.lora_b", reals({32, 2}).draw(2));
  const Array adapted = Program(second, weights, {lora})(x)[0];
  ASSERT_GT(relative_error(base, adapted), 0.5);

  const std::vector<ExportFunction> functions = {{"first", first, {{"x", x}}},
                                                 {"second", second, {{"x", x}}}};
  EXPECT_TRUE(fails_with([&] { ship(scratch / "tuned", functions, weights); }, {"has adapters"}));
  ship(scratch / "tuned", functions, weights, {.type = "f32", .lora = lora});
  EXPECT_EQ(count_of(read_file(scratch / "tuned/tuned.gguf"), "lora"), 0);
  EXPECT_LT(
      relative_error(Shipped(scratch / "tuned", "tuned").call("second", {x}, adapted), adapted),
      1e-5);
}

TEST(ExportedModels, StateStartsAsItWouldBeSaved) {
  const TemporaryFolder scratch;
  const Weights weights(source_device());
  const auto append = [](Trace& t, const Tensor& x) {
    const Tensor count = t.state("count", {}, DType::i32),
                 log = t.state("log", {4}, DType::f32, init::ones);
    const Tensor next = set_at("[s], t, t", log, count + t.arange(x.size(0)), x);
    t.update(log, next);
    t.update(count, count + x.size(0));
    return next;
  };
  Program(append, weights)(Array({1}, {77}));
  ship(scratch / "log", {{"append", append, {{"x", Array({2}, {5, 6}), "n"}}}}, weights,
       {.axes = {{"n", 4}}});

  Shipped shipped(scratch / "log", "log");
  const std::string three = shipped.input(Array({3}, {2, 3, 4})),
                    one = shipped.input(Array({1}, {9}));
  const std::string first = shipped.output(), second = shipped.output(), third = shipped.output();
  const Finished finished =
      shipped.run({"append", three, first, "append", one, second, "--reset", "append", one, third,
                   "append", one, first, "append", three, shipped.output()});
  const Array like(DType::f32, {4});
  EXPECT_EQ(Shipped::read(second, like), Array({4}, {2, 3, 4, 9}));
  EXPECT_EQ(Shipped::read(third, like), Array({4}, {9, 1, 1, 1}));
  EXPECT_EQ(finished.status, 2);
  EXPECT_EQ(count_of(finished.err, "set_at: an index is out of range"), 1) << finished.err;
}

}  // namespace
}  // namespace einloom::testing
