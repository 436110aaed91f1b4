// What `einloom` says about itself, against the manual.
#include <ggml.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <set>
#include <sstream>

#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using Words = std::vector<std::string>;

const Words verbs = {"devices", "explain", "finetune", "merge",    "convert", "record", "info",
                     "export",  "check",   "reduce",   "headroom", "view",    "diff",   "profile"};

Words lines_of(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string output_of(Words arguments) {
  arguments.insert(arguments.begin(), built_program("einloom"));
  const Finished run = run_command(arguments);
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.err, "");
  return run.out;
}

std::set<std::string> options_in(const std::string& text) {
  std::set<std::string> options;
  for (auto at = text.find("--"); at != std::string::npos; at = text.find("--", at + 2)) {
    const auto end = text.find_first_not_of("-abcdefghijklmnopqrstuvwxyz", at);
    if (std::islower(text[at + 2]) != 0) options.insert(text.substr(at, end - at));
  }
  return options;
}

std::string manual() {
  std::string text = read_file(EINLOOM_SOURCE_DIR "/README.md");
  for (const auto& page : std::filesystem::directory_iterator(EINLOOM_SOURCE_DIR "/docs")) {
    if (page.is_regular_file()) text += read_file(page.path());
  }
  return text;
}

TEST(Help, TheVersionNamesGgmlAndTheOptionalParts) {
  const Words lines = lines_of(output_of({"--version"}));
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0], "einloom " EINLOOM_VERSION);
  EXPECT_TRUE(lines[1].starts_with(std::string("ggml ") + ggml_version())) << lines[1];
  EXPECT_TRUE(lines[2].starts_with("optional parts: ")) << lines[2];
  const bool lacks_cpu = output_of({"devices"}).find("no cpu device") != std::string::npos;
  EXPECT_EQ(lines[2].find("cpu") == std::string::npos, lacks_cpu);
}

TEST(Help, ListsEveryVerb) {
  const std::string help = output_of({"--help"});
  Words listed;
  for (const std::string& line : lines_of(help.substr(help.find("SUBCOMMANDS:")))) {
    if (line.starts_with("  ") && line[2] != ' ')
      listed.push_back(line.substr(2, line.find(' ', 2) - 2));
  }
  EXPECT_EQ(listed, verbs);
}

class VerbHelp : public ::testing::TestWithParam<std::string> {
 protected:
  const std::string help = output_of({GetParam(), "--help"});
};
INSTANTIATE_TEST_SUITE_P(, VerbHelp, ::testing::ValuesIn(verbs),
                         [](const auto& verb) { return verb.param; });

TEST_P(VerbHelp, DescribesEveryArgument) {
  // A description stands in this column: on its argument's line, or on the next after a long one.
  constexpr std::size_t column = 30;
  const Words lines = lines_of(help.substr(0, help.find("Example:")));
  int arguments = 0;
  for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
    if (!lines[i].starts_with("  ") || lines[i].find_first_not_of(' ') >= column) continue;
    ++arguments;
    const bool is_beside = lines[i].size() > column && !lines[i].ends_with(' ');
    EXPECT_TRUE(is_beside || lines[i + 1].find_first_not_of(' ') == column) << lines[i];
  }
  EXPECT_GE(arguments, 2) << help;
}

TEST_P(VerbHelp, HasAnExampleTheExitStatusAndAPageOfTheManual) {
  EXPECT_NE(help.find("\nExample: einloom " + GetParam()), std::string::npos) << help;
  EXPECT_NE(help.find("\nExit status: "), std::string::npos) << help;
  const auto page = help.rfind("docs/");
  ASSERT_NE(page, std::string::npos) << help;
  const std::string path = help.substr(page, help.find(".md", page) + 3 - page);
  EXPECT_NE(read_file(EINLOOM_SOURCE_DIR "/" + path).find("einloom " + GetParam()),
            std::string::npos);
}

TEST_P(VerbHelp, AgreesWithTheManual) {
  const std::string text = manual();
  const std::set<std::string> offered = options_in(help), described = options_in(text);
  for (const std::string& option : offered) {
    EXPECT_TRUE(described.contains(option)) << option << " is not in the manual";
  }
  const std::string command = "einloom " + GetParam() + " ";
  for (auto at = text.find(command); at != std::string::npos; at = text.find(command, at + 1)) {
    const auto end = std::min(text.find_first_of("`\n|#&", at), text.find(" -- ", at));
    for (const std::string& option : options_in(text.substr(at, end - at))) {
      EXPECT_TRUE(offered.contains(option)) << option << " is not in the help";
    }
  }
}

}  // namespace
}  // namespace einloom::testing
