// The library as a program meets it: its symbols, relinking and preloading.
#include <gtest/gtest.h>

#include <csignal>
#include <iterator>
#include <set>
#include <sstream>

#include "support/command.h"
#include "support/files.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

const std::string library = EINLOOM_BINARY_DIR "/lib/libeinloom-ggml-opt.so";

enum class Way { plain, relinked, preloaded };

Finished run_classifier(Way way, const std::string& activation) {
  return run_command({"env", "GGML_NO_BACKTRACE=1", "EINLOOM_OPT_LOG=1",
                      "LD_PRELOAD=" + (way == Way::preloaded ? library : ""),
                      std::string(EINLOOM_BINARY_DIR "/tests/ggml_opt/subjects/classifier-") +
                          (way == Way::relinked ? "relinked" : "plain"),
                      activation});
}

template <class Word>
std::vector<Word> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<Word>(stream), {}};
}

/// The names that follow `GGML_API` and its return type.
std::set<std::string> declared_functions() {
  const std::string header = read_file(EINLOOM_GGML_HEADERS "/ggml-opt.h");
  std::set<std::string> names;
  for (auto at = header.find("GGML_API"); at != std::string::npos;
       at = header.find("GGML_API", at + 1)) {
    const std::string start = header.substr(at, header.find('(', at) - at);
    names.insert(words_of<std::string>(start).back());
  }
  return names;
}

TEST(OptLibrary, ExportsTheFunctionsOfTheHeaderAndNothingElse) {
  const Finished listed = run_command({EINLOOM_NM, "-D", "--defined-only", "-j", library});
  ASSERT_EQ(listed.status, 0) << listed.err;
  const std::vector names = words_of<std::string>(listed.out);
  EXPECT_EQ(std::set(names.begin(), names.end()), declared_functions());
  EXPECT_EQ(names.size(), 37);
}

TEST(OptLibrary, CallsNoneOfGgmlsOwnVersions) {
  const Finished listed = run_command({EINLOOM_NM, "-D", "--undefined-only", library});
  EXPECT_NE(listed.out.find("ggml_abort"), std::string::npos);
  EXPECT_EQ(listed.out.find("ggml_opt_"), std::string::npos);
}

TEST(OptLibrary, RelinkedOrPreloadedItAgreesWithGgml) {
  const Finished plain = run_classifier(Way::plain, "relu");
  ASSERT_EQ(plain.status, 0) << plain.err;
  EXPECT_EQ(plain.err.find("einloom"), std::string::npos);
  ASSERT_EQ(words_of<double>(plain.out).size(), 4 + 48 + 32);
  for (const Way way : {Way::relinked, Way::preloaded}) {
    const Finished ours = run_classifier(way, "relu");
    ASSERT_EQ(ours.status, 0) << ours.err;
    EXPECT_NE(ours.err.find("einloom: compiled"), std::string::npos);
    EXPECT_TRUE(are_within(words_of<double>(ours.out), words_of<double>(plain.out), 1e-5));
  }
}

TEST(OptLibrary, TrainsWhatGgmlAbortsOn) {
  EXPECT_EQ(run_classifier(Way::plain, "gelu").status, 128 + SIGABRT);
  const Finished ours = run_classifier(Way::preloaded, "gelu");
  ASSERT_EQ(ours.status, 0) << ours.err;
  EXPECT_GT(words_of<double>(ours.out).at(2), 0.7) << "the accuracy";
}

TEST(OptLibrary, AnErrorIsOneMessageAndAnAbort) {
  const Finished ours = run_classifier(Way::relinked, "custom");
  EXPECT_EQ(ours.status, 128 + SIGABRT);
  EXPECT_NE(ours.err.find("\"mine\""), std::string::npos) << ours.err;
  EXPECT_EQ(ours.err.find("einloom: "), ours.err.rfind("einloom: ")) << ours.err;
  EXPECT_EQ(ours.err.find("terminate"), std::string::npos) << ours.err;
}

}  // namespace
}  // namespace einloom::testing
