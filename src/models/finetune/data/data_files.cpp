#include "models/finetune/data/data_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/finetune/data/rows.h"

namespace einloom::models {
namespace {

namespace fs = std::filesystem;

enum class SplitName { none, training, validation, test, not_data };

/// By the words of a path within the folder, as "data/train-00000-of-00002.parquet".
SplitName split_named_by(const fs::path& name) {
  constexpr std::array<std::string_view, 8> extensions = {".jsonl", ".ndjson",  ".json", ".csv",
                                                          ".tsv",   ".parquet", ".txt",  ".md"};
  constexpr std::array<std::string_view, 5> descriptions = {"readme", "license", "dataset_info",
                                                            "dataset_infos", "dataset_dict"};
  static const std::map<std::string, SplitName> splits = {
      {"train", SplitName::training},   {"training", SplitName::training},
      {"valid", SplitName::validation}, {"validation", SplitName::validation},
      {"val", SplitName::validation},   {"dev", SplitName::validation},
      {"eval", SplitName::validation},  {"test", SplitName::test}};
  if (!is_among(extensions, data_extension(name)) ||
      is_among(descriptions, lower_case(name.stem())))
    return SplitName::not_data;
  std::string word;
  for (const char c : lower_case(name)) {
    if (std::isalpha(static_cast<unsigned char>(c)) != 0) {
      word += c;
    } else if (const auto found = splits.find(std::exchange(word, "")); found != splits.end()) {
      return found->second;
    }
  }
  return SplitName::none;
}

std::map<SplitName, std::vector<std::string>> files_by_split(const fs::path& folder) {
  std::map<SplitName, std::vector<std::string>> files;
  try {
    for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
      const std::string name = entry->path().filename();
      // A run's own files would otherwise be data for the run that resumes it.
      if (name.starts_with('.') || name.ends_with(".checkpoint") || name.ends_with(".loss.csv")) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        files[split_named_by(entry->path().lexically_relative(folder))].push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail("{}: cannot be read: {}", folder.string(), error.code().message());
  }
  for (auto& [split, paths] : files) std::ranges::sort(paths);
  return files;
}

/// Moves the files of the first of these splits that has any.
void take_split(std::map<SplitName, std::vector<std::string>>& files,
                std::initializer_list<SplitName> splits, std::vector<std::string>& to) {
  for (const SplitName split : splits) {
    if (const auto node = files.extract(split)) {
      to.insert(to.end(), node.mapped().begin(), node.mapped().end());
      return;
    }
  }
}

}  // namespace

DataFiles find_data_files(const std::vector<std::string>& training,
                          const std::vector<std::string>& validation) {
  DataFiles found;
  const auto add = [&](const std::string& path, bool trains) {
    std::vector<std::string>& to = trains ? found.training : found.validation;
    if (std::error_code absent; !fs::is_directory(path, absent)) return to.push_back(path);
    auto files = files_by_split(path);
    const std::size_t before = to.size();
    take_split(files, {trains ? SplitName::training : SplitName::validation, SplitName::none}, to);
    if (to.size() == before) {
      fail("{}: it holds no file to {} on: .jsonl, .json, .csv, .tsv, .parquet, .txt or .md", path,
           trains ? "train" : "validate");
    }
    if (trains && validation.empty()) take_split(files, {SplitName::validation}, found.validation);
    for (const auto& [split, paths] : files)
      found.passed_over.insert(found.passed_over.end(), paths.begin(), paths.end());
  };
  for (const std::string& path : training) add(path, true);
  for (const std::string& path : validation) add(path, false);
  return found;
}

}  // namespace einloom::models
