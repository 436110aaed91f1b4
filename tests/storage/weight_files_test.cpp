#include <einloom/program.h>
#include <gguf.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>

#include "storage/atomic_file.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using namespace std::string_literals;
using testing::fails_with;
using testing::read_file;
using testing::write_file;

Array ramp(DType dtype, const Shape& shape) {
  std::vector<double> values(Array(dtype, shape).size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i % 32) - 5;
  return Array::of(dtype, shape, values);
}

/// A file as a ggml program writes it.
class ForeignFile {
 public:
  ForeignFile() { gguf_set_val_str(gguf_.get(), "general.architecture", "test"); }

  gguf_context* gguf() { return gguf_.get(); }

  /// `ne` is innermost first. The values are those of `ramp`.
  ggml_tensor* add(const char* name, ggml_type type, const Shape& ne) {
    ggml_tensor* tensor = ggml_new_tensor(memory_.get(), type, ne.size(), ne.data());
    const Array values = ramp(type == GGML_TYPE_I64 ? DType::i64 : DType::f32, ne);
    if (type == GGML_TYPE_I64) {
      std::memcpy(tensor->data, values.bytes().data(), ggml_nbytes(tensor));
    } else if (type == GGML_TYPE_F64) {
      std::ranges::copy(values.values(), static_cast<double*>(tensor->data));
    } else {
      ggml_quantize_chunk(type, values.data<float>().data(), tensor->data, 0, ggml_nrows(tensor),
                          ne[0], nullptr);
    }
    gguf_add_tensor(gguf(), ggml_set_name(tensor, name));
    return tensor;
  }

  std::string write(const std::string& path) {
    EXPECT_TRUE(gguf_write_to_file(gguf(), path.c_str(), false));
    return path;
  }

 private:
  std::unique_ptr<ggml_context, decltype(&ggml_free)> memory_{ggml_init({.mem_size = 1 << 20}),
                                                              &ggml_free};
  std::unique_ptr<gguf_context, decltype(&gguf_free)> gguf_{gguf_init_empty(), &gguf_free};
};

class WeightFilesOnDevice : public testing::DeviceTest {
 protected:
  testing::TemporaryFolder folder;
  const std::string path = folder / "weights.gguf";
};

TEST_P(WeightFilesOnDevice, AnyNameRankAndTypeComesBack) {
  const std::string long_name(100, 'n');
  const std::pair<std::string, Array> tensors[] = {
      {"scalar", ramp(DType::f32, {})},
      {"leading.ones", ramp(DType::f16, {1, 1, 3})},
      {"six.axes", ramp(DType::bf16, {2, 1, 3, 2, 1, 2})},
      {"empty", ramp(DType::f32, {2, 0, 3})},
      {"mask", ramp(DType::boolean, {7})},
      {"counts", ramp(DType::i32, {2, 2})},
      {"specials", Array({3}, {NAN, -INFINITY, -0.0F})},
      {long_name + "a", ramp(DType::f32, {1})},
      {long_name + "b", ramp(DType::f32, {2})},
      {"einloom.tensor.0", ramp(DType::f32, {3})},
      {"zero\0byte, 100%0 größe\n"s, ramp(DType::f32, {4})},
  };
  Weights saved(device()), loaded(device());
  for (const auto& [name, values] : tensors) saved.set(name, values);
  saved.save(path);
  loaded.load(path);
  EXPECT_EQ(loaded.names(), saved.names());
  for (const auto& [name, values] : tensors) EXPECT_EQ(loaded.get(name), values) << name;

  gguf_context* read_by_ggml = gguf_init_from_file(path.c_str(), {.no_alloc = true});
  ASSERT_NE(read_by_ggml, nullptr);
  EXPECT_EQ(gguf_get_n_tensors(read_by_ggml), std::size(tensors));
  gguf_free(read_by_ggml);
}

TEST_P(WeightFilesOnDevice, ForeignTensorsKeepTheirTypesAndRun) {
  ForeignFile file;
  file.add("half", GGML_TYPE_F16, {32, 2});
  file.add("brain", GGML_TYPE_BF16, {32, 2});
  file.add("quantized", GGML_TYPE_Q8_0, {32, 2});
  file.add("k", GGML_TYPE_Q4_K, {256, 3});
  file.add("long", GGML_TYPE_I64, {3});
  Weights weights(device());
  weights.load(file.write(path), {.allow_unused = {"brain", "k"}});
  EXPECT_EQ(weights.get("half"), ramp(DType::f16, {2, 32}));
  EXPECT_EQ(weights.get("brain"), ramp(DType::bf16, {2, 32}));
  EXPECT_EQ(weights.get("long"), ramp(DType::i32, {3}));
  EXPECT_EQ(weights.get("k").shape(), (Shape{3, 256}));

  Program difference(
      [](Trace& t) {
        return max(abs(t.weight("quantized", {2, 32}, init::zeros) -
                       t.weight("half", {2, 32}, init::zeros)));
      },
      weights);
  EXPECT_LT(difference()[0].item(), 26.0 / 127);  // one step of q8_0

  weights.save(path);
  Weights again(device());
  again.load(path);
  EXPECT_EQ(again.get("k"), weights.get("k"));
  EXPECT_TRUE(fails_with([&] { again.set("k", weights.get("k")); }, {"quantized"}));

  weights.save(folder / "decoded.safetensors");
  Weights decoded(device()), widened(device());
  decoded.load(folder / "decoded.safetensors");
  widened.load(path, {.dtype = DType::f32});
  for (const std::string& name : weights.names()) EXPECT_EQ(decoded.get(name), weights.get(name));
  EXPECT_EQ(widened.get("k"), weights.get("k"));
  widened.set("k", weights.get("k"));
}

TEST_P(WeightFilesOnDevice, ACompiledProgramSeesLoadedValues) {
  Weights source(device()), weights(device());
  source.set("w", Array::of(DType::f16, {2}, {4, 5}));
  source.save(path);
  Program total([](Trace& t) { return sum(t.weight("w", {2}, init::ones)); }, weights);
  EXPECT_EQ(total()[0].item(), 2);
  weights.load(path);
  EXPECT_EQ(total()[0].item(), 9);
}

ON_EVERY_DEVICE(WeightFilesOnDevice);

class WeightFiles : public ::testing::Test {
 protected:
  WeightFiles() {
    weights.set("a", ramp(DType::f32, {2, 3}));
    weights.set("b", ramp(DType::f32, {3}));
    weights.save(path);
  }

  ::testing::AssertionResult refused(const std::string& contents, std::string_view cause) {
    write_file(folder / "bad.gguf", contents);
    return fails_with([&] { weights.load(folder / "bad.gguf"); }, {"bad.gguf", cause});
  }

  testing::TemporaryFolder folder;
  const std::string path = folder / "weights.gguf";
  Weights weights{Device::open("reference")};
};

TEST_F(WeightFiles, GgmlReadsThemAsPlainTensors) {
  ggml_context* memory = nullptr;
  gguf_context* file = gguf_init_from_file(path.c_str(), {.ctx = &memory});
  ASSERT_NE(file, nullptr);
  const ggml_tensor* a = ggml_get_tensor(memory, "a");
  ASSERT_NE(a, nullptr);
  EXPECT_EQ(a->type, GGML_TYPE_F32);
  EXPECT_EQ(Shape(a->ne, a->ne + 4), (Shape{3, 2, 1, 1}));
  EXPECT_EQ(std::memcmp(a->data, weights.get("a").bytes().data(), 24), 0);
  gguf_free(file);
  ggml_free(memory);
}

TEST_F(WeightFiles, GgmlReadsThousandsOfTensors) {
  constexpr int count = 3000;
  const auto values = [](int i) { return Array({1 + i % 11}, std::vector<float>(1 + i % 11, i)); };
  for (int i = 0; i < count; ++i) weights.set("w" + std::to_string(i), values(i));
  weights.save(path);
  ggml_context* memory = nullptr;
  gguf_context* file = gguf_init_from_file(path.c_str(), {.ctx = &memory});
  ASSERT_NE(file, nullptr);
  EXPECT_EQ(gguf_get_n_tensors(file), count + 2);
  for (int i = 0; i < count; ++i) {
    const ggml_tensor* tensor = ggml_get_tensor(memory, ("w" + std::to_string(i)).c_str());
    const Array expected = values(i);
    ASSERT_EQ(ggml_nbytes(tensor), expected.bytes().size());
    ASSERT_EQ(std::memcmp(tensor->data, expected.bytes().data(), ggml_nbytes(tensor)), 0) << i;
  }
  gguf_free(file);
  ggml_free(memory);
}

TEST_F(WeightFiles, ForeignTensorsFillExistingOnes) {
  ForeignFile file;
  file.add("row", GGML_TYPE_Q8_0, {32, 1});
  weights.set("row", Array(DType::f32, {1, 32}));
  weights.load(file.write(path));
  EXPECT_EQ(weights.get("row").shape(), (Shape{1, 32}));
  EXPECT_NEAR(weights.get("row").values().back(), 26, 0.02);
}

TEST_F(WeightFiles, NarrowingNeverMakesAValueInfinite) {
  ForeignFile file;
  auto* values = static_cast<double*>(file.add("wide", GGML_TYPE_F64, {2})->data);
  values[0] = -INFINITY;
  values[1] = 1e300;
  EXPECT_TRUE(fails_with([&] { weights.load(file.write(path)); },
                         {path, "element 1", "\"wide\"", "does not fit f32"}));
  values[1] = 1e5;
  weights.set("wide", Array(DType::f16, {2}));
  EXPECT_TRUE(fails_with([&] { weights.load(file.write(path)); }, {path, "does not fit f16"}));
  EXPECT_TRUE(fails_with([&] { weights.set("wide", Array({2}, {0, 1e5})); }, {"does not fit f16"}));
  values[1] = 1e4;
  weights.load(file.write(path));
  EXPECT_EQ(weights.get("wide").values(), (std::vector<double>{-INFINITY, 1e4}));
}

TEST_F(WeightFiles, AMismatchChangesNothing) {
  Weights other(weights.device());
  other.set("a", Array(DType::f32, {2, 3}));
  other.set("a.new", Array(DType::f32, {1}));
  other.set("b", Array(DType::f32, {4}));
  other.save(path);
  EXPECT_TRUE(fails_with([&] { weights.load(path); },
                         {path, "\"b\" is f32[4] in the file, but f32[3] here"}));
  EXPECT_EQ(weights.get("a"), ramp(DType::f32, {2, 3}));
  EXPECT_FALSE(weights.contains("a.new"));
}

TEST_F(WeightFiles, EveryCutAndEveryChangedByteIsNoticedQuietly) {
  const std::string whole = read_file(path);
  ::testing::internal::CaptureStderr();
  for (std::size_t i = 0; i < whole.size(); ++i) {
    EXPECT_TRUE(refused(whole.substr(0, i), "truncated")) << i;
    for (const int flipped : {0x01, 0xFF}) {
      std::string damaged = whole;
      damaged[i] ^= flipped;
      EXPECT_TRUE(refused(damaged, ": ")) << i;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(weights.get("a"), ramp(DType::f32, {2, 3}));
}

// Such a file has no checksum, so some damage goes unnoticed; none may crash.
TEST_F(WeightFiles, ADamagedForeignFileLoadsOrIsRefusedByName) {
  ForeignFile file;
  gguf_set_val_u32(file.gguf(), "general.alignment", 32);
  const char* words[] = {"a", "bc"};
  gguf_set_arr_str(file.gguf(), "words", words, 2);
  file.add("q", GGML_TYPE_Q4_0, {32, 2});
  file.add("f", GGML_TYPE_F32, {1, 2, 1, 2});
  const std::string whole = read_file(file.write(path));
  int refusals = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    for (const int byte : {0x00, 0x05, 0x09, 0x0F, 0x7F, 0xFF}) {
      std::string damaged = whole;
      damaged[i] = static_cast<char>(byte);
      Weights fresh(weights.device());
      if (fails_with([&] { fresh.load(write_file(path, damaged)); }, {path})) {
        ++refusals;
        EXPECT_TRUE(fresh.names().empty());
        continue;
      }
      EXPECT_FALSE(fresh.names().empty()) << i;
      for (const std::string& name : fresh.names()) fresh.get(name);
    }
  }
  EXPECT_GT(refusals, 0);
}

TEST_F(WeightFiles, ErrorsGiveTheCause) {
  EXPECT_TRUE(fails_with([&] { weights.load(folder / "missing"); }, {"missing", "No such file"}));
  EXPECT_TRUE(fails_with([&] { weights.load(folder.path()); }, {"a directory"}));
  EXPECT_TRUE(refused("version https://git-lfs", "not a GGUF file"));
  EXPECT_TRUE(refused("GGUF\0\0\0\3"s, "big-endian"));
  EXPECT_TRUE(refused("GGUF\4\0\0\0"s, "GGUF version 4"));
  EXPECT_TRUE(refused(read_file(path) + "x", "checksum"));
  EXPECT_TRUE(refused(read_file(ForeignFile().write(folder / "none.gguf")), "holds no tensors"));

  std::string newer = read_file(path);
  const std::string key = "einloom.version";
  newer[newer.find(key) + key.size() + sizeof(std::int32_t)] = 3;
  EXPECT_TRUE(refused(newer, "format version 3, but this einloom reads up to 2"));
}

TEST_F(WeightFiles, AFailedSaveLeavesTheOldFile) {
  const std::string before = read_file(path);
  EXPECT_TRUE(fails_with([&] { Weights(weights.device()).save(path); }, {path, "no weights yet"}));
  EXPECT_TRUE(
      fails_with([&] { weights.save(folder / "no/such.gguf"); }, {"such.gguf", "No such file"}));
  EXPECT_TRUE(fails_with([&] { weights.save(folder.path()); }, {"a directory"}));
  {
    const AtomicFile other_writer(path);
    EXPECT_TRUE(fails_with([&] { weights.save(path); }, {path, "another program is writing it"}));
  }

  // A limit on the size of files stands in for a full disk.
  weights.set("large", Array(DType::f32, {10000}));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto failure = fails_with([&] { weights.save(path); }, {path, "File too large"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(failure);

  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(folder.names(), std::vector{"weights.gguf"s});
}

TEST_F(WeightFiles, ASaveKeepsLinksAndPermissionsAndReusesAPartialFile) {
  const std::string before = read_file(path);
  write_file(path + ".partial", std::string(10000, 'x'));
  ASSERT_EQ(chmod(path.c_str(), 0600), 0);
  ASSERT_EQ(symlink(path.c_str(), (folder / "link").c_str()), 0);
  weights.save(folder / "link");

  struct stat status{};
  lstat((folder / "link").c_str(), &status);
  EXPECT_TRUE(S_ISLNK(status.st_mode));
  stat(path.c_str(), &status);
  EXPECT_EQ(status.st_mode & 0777, 0600);
  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(folder.names(), (std::vector{"link"s, "weights.gguf"s}));
}

TEST(WeightsLoad, AWeightThatTheFileLacksIsAnErrorUnlessTheLoadIsPartial) {
  const testing::TemporaryFolder folder;
  const std::string path = folder / "body.gguf";
  const Device device = Device::open("reference");
  Weights body(device);
  body.set("body", Array({}, {5}));
  body.save(path);
  const auto model = [](Trace& t) {
    const Tensor cache = t.state("cache", {});
    t.update(cache, cache * 2);
    return t.weight("body", {}, init::ones) + t.weight("head", {}, init::ones) + cache;
  };

  Weights weights(device);
  Program program(model, weights);
  weights.load(path);
  EXPECT_TRUE(fails_with([&] { program(); }, {path, "no weight \"head\"", "allow_missing"}));
  weights.load(path, {.partial = true});
  EXPECT_EQ(program()[0].item(), 6);
  weights.set("body", Array({}, {7}));
  EXPECT_TRUE(fails_with([&] { weights.load(path); }, {path, "no weight \"head\""}));
  EXPECT_EQ(program()[0].item(), 8);
}

}  // namespace
}  // namespace einloom
