// Input that would take gigabytes to read is refused before it does. docs/limits.md has the
// limits.
#include <einloom/files.h>
#include <einloom/notation.h>
#include <fmt/format.h>
#include <gguf.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include "capture/database.h"
#include "capture/reader.h"
#include "models/finetune/data/json_text.h"
#include "models/finetune/data/rows.h"
#include "storage/tensor_file.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

constexpr std::int64_t mebi = 1 << 20, gibi = 1 << 30;

std::string repeated(std::string_view text, std::int64_t count) {
  const std::size_t size = count * text.size();
  std::string result(text);
  while (result.size() < size) result.append(result, 0, size - result.size());
  return result;
}

template <class... Numbers>
std::string little_endian(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

class Limits : public ::testing::Test {
 protected:
  Limits() {
    getrlimit(RLIMIT_AS, &usual_);
    allow(256 * mebi);
  }
  ~Limits() override { setrlimit(RLIMIT_AS, &usual_); }

  /// Caps the addresses of the process at this many more than it has.
  void allow(std::int64_t bytes) const {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit cap{pages * getpagesize() + bytes, usual_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &cap), 0);
  }

  /// The zeros that fill it up to `size` take no room on the disk.
  std::string file(const std::string& name, std::string_view start, std::int64_t size = 0) const {
    write_file(folder / name, start);
    if (size > 0) std::filesystem::resize_file(folder / name, size);
    return folder / name;
  }

  TemporaryFolder folder;

 private:
  rlimit usual_{};
};

TEST_F(Limits, Notation) {
  const auto refused = [](const std::string& expression, const Shape& shape, const char* cause) {
    return fails_with([&] { solve_shapes(expression, shape); }, {cause});
  };
  EXPECT_TRUE(refused(repeated("(", 16 * mebi), {1}, "the limit is 4096"));
  EXPECT_TRUE(
      refused(repeated("(", 2000) + "a" + repeated(")", 2000), {1}, "nest at most 16 deep"));
  EXPECT_TRUE(refused("a" + repeated(", a", 1000), {1}, "at most 64 operands"));
  const Shape ones(60, 1);
  EXPECT_TRUE(fails_with(
      [&] {
        solve_shapes("(((a b)... c)... d)...", std::nullopt, axis("b", ones), axis("c", ones),
                     axis("d", ones));
      },
      {"expands to more than 1024 items"}));
}

TEST_F(Limits, Idx) {
  const auto refused = [&](const std::string& header, std::int64_t size, const char* cause) {
    return fails_with([&] { load_idx(file("idx", header, size)); }, {cause});
  };
  const std::string bytes{0, 0, 8};
  EXPECT_TRUE(refused(bytes + '\x41', gibi, "65 axes, but the limit is 64"));
  EXPECT_TRUE(refused(bytes + '\2' + repeated("\x7f", 8), gibi, "too large"));
  EXPECT_TRUE(refused(bytes + '\1' + repeated("\x7f", 4), gibi, "more than the file can hold"));
}

TEST_F(Limits, Safetensors) {
  const auto refused = [&](const std::string& header, const char* cause) {
    const std::string path = file("a.safetensors", little_endian(header.size()) + header);
    return fails_with([&] { TensorFile{path}; }, {cause});
  };
  EXPECT_TRUE(refused("{" + repeated(" ", 16 * mebi), "past the limit of 16777216"));
  EXPECT_TRUE(refused(R"({"a":[)" + repeated("[],", 5 * mebi), "400000 lists and objects"));
  EXPECT_TRUE(refused(R"({"a":)" + repeated("[", 64), "nests past the limit of 64"));
}

std::string gguf_start(std::int64_t tensors, std::int64_t keys) {
  return "GGUF" + little_endian(3, tensors, keys);
}

std::string gguf_text(const std::string& text) { return little_endian(text.size()) + text; }

TEST_F(Limits, GgufHeader) {
  const std::string key = gguf_start(0, 1) + gguf_text("key");
  const std::string starts[] = {
      gguf_start(32 * mebi, 0),
      gguf_start(0, 32 * mebi),
      key + little_endian(GGUF_TYPE_STRING, 256 * mebi),
      key + little_endian(GGUF_TYPE_ARRAY, GGUF_TYPE_UINT8, 256 * mebi),
      key + little_endian(GGUF_TYPE_ARRAY, GGUF_TYPE_STRING, 32 * mebi),
  };
  allow(gibi + 64 * mebi);  // for the mapping of the file, and little else
  for (const std::string& start : starts) {
    EXPECT_TRUE(fails_with([&] { TensorFile{file("a.gguf", start, gibi)}; },
                           {"its header is past the limit of 256 MiB"}));
  }
}

TEST_F(Limits, GgufTensorsThatShareTheirBytes) {
  std::string header = gguf_start(1000, 0);
  for (int i = 0; i < 1000; ++i)
    header += gguf_text(std::to_string(i)) + little_endian(1, mebi, GGML_TYPE_I8, 0 * mebi);
  EXPECT_TRUE(fails_with([&] { TensorFile{file("a.gguf", header, 2 * mebi)}; }, {"overlap"}));
}

TEST_F(Limits, CaptureRecords) {
  const auto refused = [&](std::span<const std::byte> frame, const char* cause) {
    capture::Database database(folder / "capture", capture::Database::Mode::create);
    database.put(capture::Table::run, 0, frame);
    database.commit();
    return fails_with([&] { capture::Reader{folder / "capture"}; }, {cause});
  };
  const std::string frame_of_a_tebibyte = "\x28\xb5\x2f\xfd\xe0" + little_endian(1024 * gibi);
  EXPECT_TRUE(refused(std::as_bytes(std::span(frame_of_a_tebibyte)), "at most 268435456 bytes"));

  // A run whose command has 2^25 + 1 empty words. It compresses to about a kilobyte.
  std::vector<std::byte> run(33 * mebi);
  std::ranges::copy(std::as_bytes(std::span("\0\x82\x80\x80\x20")), run.begin());
  EXPECT_TRUE(refused(capture::compress(run), "lists are past the limit of 1 GiB"));
}

class MoshiLimits : public Limits {
 protected:
  /// A call with `bytes` of value, which lie after those of the call before unless `shares`.
  void add(const std::string& name, const char* call, const std::string& sources,
           const char* parameters, const char* sizes, std::int64_t bytes, bool shares = false) {
    if (!shares) offset_ = std::exchange(data_bytes_, data_bytes_ + bytes);
    calls_ += fmt::format(R"({}"{}":["{}",[{}],{},["f32",[{}],{},{}],"","{}",""])",
                          calls_.empty() ? "" : ",", name, call, sources, parameters, sizes,
                          offset_, bytes, group);
    roots_ += fmt::format(R"({}"{}")", roots_.empty() ? "" : ",", name);
  }

  capture::GraphRecord open() const {
    file("a.tensors", repeated("\x41", data_bytes_));
    const std::string json =
        fmt::format(R"({{"tensor":{{{}}},"groups":{{{}}},"forward_expand":[{}],"nbytes":{}}})",
                    calls_, groups, roots_, data_bytes_);
    return capture::Reader(file("a.json", json)).graph(0);
  }

  std::string groups, group = "0";

 private:
  std::string calls_, roots_;
  std::int64_t offset_ = 0, data_bytes_ = 0;
};

TEST_F(MoshiLimits, Json) {
  EXPECT_TRUE(fails_with([&] { capture::Reader{file("a.json", "{", gibi)}; }, {"256 MiB"}));
  EXPECT_TRUE(fails_with([&] { capture::Reader{file("a.json", repeated("[", 16 * mebi))}; },
                         {"nests past the limit of 64"}));
}

TEST_F(MoshiLimits, GroupsThatEachCallWouldCopy) {
  group = "1";
  for (int i = 0; i < 1000; ++i) add(std::to_string(i), "new_tensor", "", "null", "1", 4);
  groups = fmt::format(R"("1":["{}","0"])", repeated("a", mebi));
  EXPECT_TRUE(fails_with([&] { open(); }, {"past the limit of 4096 bytes"}));
  groups = R"("65":["a","0"])";
  for (int i = 1; i < 65; ++i) groups += fmt::format(R"(,"{}":["a","{}"])", i, i + 1);
  EXPECT_TRUE(fails_with([&] { open(); }, {"nests past the limit of 64"}));
}

TEST_F(MoshiLimits, ValuesThatShareTheirBytes) {
  add("x", "new_tensor", "", "null", "4", 16);
  add("y", "neg", R"("x")", "null", "4", 16, true);
  EXPECT_TRUE(fails_with([&] { open(); }, {"values overlap"}));
}

TEST_F(MoshiLimits, OpeningDoesNotWorkOutTheWindowsOfAConvolution) {
  add("kernel", "new_tensor", "", "null", "100000", 400'000);
  add("signal", "new_tensor", "", "null", "200000", 800'000);
  add("y", "conv_1d", R"("kernel","signal")", "[1,0,1]", "100001", 400'004);
  const capture::GraphRecord graph = open();
  EXPECT_EQ(type_text(graph.tensors[graph.nodes[0].tensor]), "f16[100000 100001]");
}

TEST_F(MoshiLimits, NormsThatAreEachOthersGains) {
  add("0", "new_tensor", "", "null", "4", 16);
  for (int i = 1; i <= 40; ++i) {
    add(std::to_string(i), "rms_norm", fmt::format(R"("{}")", i - 1), "0.5", "4", 16);
    add(fmt::format("product {}", i), "mul", fmt::format(R"("{}","{}")", i, i - 1), "null", "4",
        16);
  }
  EXPECT_EQ(open().nodes.size(), 80);
}

#ifdef EINLOOM_HAS_FINETUNE
TEST_F(Limits, ChatData) {
  const auto refused = [&](const std::string& path, const char* cause) {
    const auto parse = [](const models::RawRow& row) { models::parse_json(row.json); };
    return fails_with([&] { models::Container(path).for_each_row(parse); }, {cause});
  };
  EXPECT_TRUE(refused(file("a.jsonl", "{}", 2 * gibi), "past the limit of 2 GiB"));
  EXPECT_TRUE(refused(file("a.jsonl", "{}\n" + repeated("[", 8 * mebi)),
                      "its JSON nests past the limit of 64"));
  EXPECT_TRUE(refused(file("a.jsonl", "{}\n[" + repeated("{},", 6 * mebi)),
                      "it is past the limit of 16 MiB"));
  EXPECT_TRUE(refused(file("a.json", "[[" + repeated("{},", 6 * mebi) + "{}]]"),
                      "it is past the limit of 16 MiB"));
  EXPECT_TRUE(refused(file("a.jsonl", "{" + repeated(R"("a":1,)", mebi) + R"("b":1})"),
                      "past the limit of 1024 keys"));
}

TEST_F(Limits, BracketsInChatTextDoNotNest) {
  const std::string text = R"(\\\")" + repeated("[{:", 2000);
  EXPECT_EQ(models::parse_json(R"({"a": "\\", "text": ")" + text + R"("})").size(), 2);
}

TEST_F(Limits, BadLinesOfChatDataAreCountedAndNotKept) {
  models::BadLines bad_lines(std::make_shared<models::DataFile>(models::DataFile{"a.jsonl"}));
  for (int line = 1; line <= 20'000; ++line)
    bad_lines.add(line, std::string(30'000, 'a') + std::to_string(line));
  for (const char* part : {"20000 bad lines:\n  line 1: a", "line 10: a", "and 19990 more"})
    EXPECT_NE(bad_lines.list().find(part), std::string::npos) << part;
}
#endif

}  // namespace
}  // namespace einloom::testing
