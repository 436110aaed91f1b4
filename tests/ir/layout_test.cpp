// Which folder may include which: the table of docs/architecture.md.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// A folder may include itself, those of its row, and whatever they may include.
const std::map<std::string, Names> layers = {
    {"base", {}},
    {"notation", {"base"}},
    {"ir", {"base"}},
    {"ops", {"ir", "notation"}},
    {"passes", {"ops"}},
    {"plan", {"ir"}},
    {"storage", {"base"}},
    {"runtime", {"passes", "storage"}},
    {"targets/reference", {"runtime", "plan"}},
    {"targets/ggml", {"runtime", "plan", "ggml_ops"}},
    {"targets/cpu", {"runtime", "plan"}},
    {"targets/cuda", {"runtime", "plan"}},
    {"targets/devices.cpp", {"targets/reference", "targets/ggml", "targets/cpu", "targets/cuda"}},
    {"export", {"targets/ggml"}},
    {"train", {"runtime"}},
    {"models", {"train", "lift"}},
    {"ggml_ops", {"capture"}},
    {"lift", {"ops", "ggml_ops"}},
    {"ggml_model", {"lift", "runtime"}},
    {"ggml_opt", {"lift", "train"}},
    {"capture", {"storage"}},
    {"inspect", {"capture", "lift", "targets/devices.cpp"}},
};

/// The row of a path from src/, as "ops" for "ops/notation/lower.h".
std::string layer_of(const std::string& path) {
  return path.substr(0, path.find('/', path.starts_with("targets/") ? path.find('/') + 1 : 0));
}

bool may_include(const std::string& from, const std::string& to) {
  const auto leads_there = [&](const std::string& next) { return may_include(next, to); };
  return from == to || std::ranges::any_of(layers.at(from), leads_there);
}

/// The C++ files under a folder of the project, as paths from that folder.
Names sources_under(const fs::path& folder) {
  Names paths;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    if (path.extension() == ".h" || path.extension() == ".cpp") {
      paths.push_back(path.lexically_relative(folder).generic_string());
    }
  }
  EXPECT_FALSE(paths.empty()) << folder;
  return paths;
}

/// What a file includes between the marks `open` and `close`.
Names includes_of(const fs::path& file, char open, char close) {
  const std::string prefix = std::string("#include ") + open;
  Names names;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(prefix)) continue;
    names.push_back(line.substr(prefix.size(), line.find(close, prefix.size()) - prefix.size()));
  }
  return names;
}

TEST(Layout, FoldersIncludeOnlyWhatTheirRowNames) {
  const fs::path src = EINLOOM_SOURCE_DIR "/src";
  for (const std::string& file : sources_under(src)) {
    ASSERT_TRUE(layers.contains(layer_of(file))) << file << " belongs to no row";
    Names included = includes_of(src / file, '"', '"');
    for (const std::string& name : includes_of(src / file, '<', '>')) {
      if (fs::is_regular_file(src / name)) included.push_back(name);
    }
    for (const std::string& name : included) {
      // Quotes around a dependency's header, or a relative path, would slip past the table.
      EXPECT_TRUE(fs::exists(src / name) && name.find("..") == std::string::npos)
          << file << " includes \"" << name << "\", which is no path from src/";
      EXPECT_TRUE(may_include(layer_of(file), layer_of(name))) << file << " includes " << name;
    }
  }
}

TEST(Layout, TargetsDoNotSeeEachOther) {
  EXPECT_TRUE(may_include(layer_of("targets/cpu/target.cpp"), layer_of("base/shape.h")));
  EXPECT_FALSE(may_include(layer_of("targets/cpu/target.cpp"), layer_of("targets/ggml/target.h")));
  EXPECT_FALSE(may_include(layer_of("runtime/store.cpp"), layer_of("targets/cpu/target.h")));
}

TEST(Layout, PublicHeadersIncludeOnlyEachOtherAndTheStandardLibrary) {
  const fs::path include = EINLOOM_SOURCE_DIR "/include";
  for (const std::string& file : sources_under(include)) {
    EXPECT_EQ(includes_of(include / file, '"', '"'), Names()) << file;
    for (const std::string& name : includes_of(include / file, '<', '>')) {
      const bool is_standard = name.find_first_of("./") == std::string::npos;
      // Its macros must come after ggml's declarations.
      if (file == "einloom/capture.h" && name.starts_with("ggml")) continue;
      EXPECT_TRUE(is_standard || name.starts_with("einloom/")) << file << " includes " << name;
    }
  }
}

}  // namespace
