// einx's own answers to 1,500 generated calls, against those of `notation-cases`. To check another
// file from tests/data/notation/make_cases.py, name it in EINLOOM_NOTATION_CASES.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/command.h"
#include "support/devices.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

using ConformanceTest = DeviceTest;
ON_EVERY_DEVICE(ConformanceTest);

// einx computed in float64. The sums here have up to 144 terms, each of up to four factors.
constexpr double tolerance = 1e-5;

struct Replies {
  std::vector<json> lines;
  int status = 0;
};

std::vector<json> parse_lines(std::istream&& stream) {
  std::vector<json> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(json::parse(line));
  return lines;
}

Replies ask(const std::string& device, const std::string& path) {
  const Finished run = run_command({built_program("notation-cases"), "--device", device}, path);
  return {parse_lines(std::istringstream(run.out)), run.status};
}

// Rounding errors scale with the largest value that a result holds.
bool agrees(const json& actual, const json& expected) {
  if (actual["dtype"] != expected["dtype"] || actual["shape"] != expected["shape"]) return false;
  const json& values = expected["data"];
  if (expected["dtype"] != "float32") return actual["data"] == values;
  double scale = 1;
  for (const json& value : values) {
    if (value.is_number()) scale = std::max(scale, std::abs(value.get<double>()));
  }
  return std::ranges::equal(actual["data"], values, [&](const json& a, const json& b) {
    if (!a.is_number() || !b.is_number()) return a == b;
    return std::abs(a.get<double>() - b.get<double>()) <= tolerance * scale;
  });
}

/// einx refuses these. tests/ops/notation_empty_test.cpp has their answers.
bool has_an_empty_input(const json& question) {
  return std::ranges::any_of(question["inputs"], [](const json& input) {
    return input.is_object() &&
           std::ranges::count(input["shape"].get<std::vector<std::int64_t>>(), 0) > 0;
  });
}

bool answers(const json& reply, const json& question) {
  if (has_an_empty_input(question) && !reply.contains("error")) return true;
  for (const char* key : {"id", "error", "output_names"}) {
    if (reply.value(key, json()) != question.value(key, json())) return false;
  }
  return question.contains("error") ||
         std::ranges::equal(reply["outputs"], question["outputs"], agrees);
}

TEST_P(ConformanceTest, AgreesWithEinx) {
  const char* other = std::getenv("EINLOOM_NOTATION_CASES");
  const std::string path =
      other != nullptr ? other : EINLOOM_SOURCE_DIR "/tests/data/notation/cases.jsonl";
  const std::vector<json> cases = parse_lines(std::ifstream(path));
  const Replies replies = ask(GetParam(), path);
  EXPECT_EQ(replies.status, 0);
  ASSERT_FALSE(cases.empty());
  ASSERT_EQ(replies.lines.size(), cases.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(answers(replies.lines[i], cases[i])) << cases[i].dump() << "\n"
                                                     << replies.lines[i].dump();
  }
}

TEST(NotationCases, AnswersTheLinesAfterABrokenOne) {
  const std::string path = ::testing::TempDir() + "einloom broken cases.jsonl";
  std::ofstream(path) << "{\"id\": 1, \"op\"\r\n\r\n"
                      << R"({"id": 2, "op": "matches", "expr": "a", "inputs": [{"shape": [3]}]})";
  const Replies replies = ask("reference", path);
  EXPECT_EQ(replies.status, 2);
  ASSERT_EQ(replies.lines.size(), 2);
  EXPECT_EQ(replies.lines[0]["error"], "failed");
  EXPECT_EQ(replies.lines[1]["outputs"][0]["data"][0], true);
  EXPECT_EQ(ask("no such device", path).status, 2);
  std::remove(path.c_str());
}

}  // namespace
}  // namespace einloom::testing
