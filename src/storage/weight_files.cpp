#include "storage/weight_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/names.h"
#include "base/text.h"
#include "storage/safetensors.h"

namespace einloom {
namespace {

using Path = std::filesystem::path;
using TensorFiles = std::list<TensorFile>;

TensorFiles open_each(const Path& folder, std::span<const std::string> names) {
  TensorFiles files;
  std::map<std::string_view, std::string_view> homes;
  for (const std::string& name : names) {
    const TensorFile& file = files.emplace_back(folder / name, MappedFile::Mode::private_copy);
    for (const FileTensor& tensor : file.weights()) {
      const auto [home, is_new] = homes.emplace(tensor.info.name, name);
      if (!is_new) fail("{}: its tensor {:?} is in {} too", file.path(), home->first, home->second);
    }
  }
  return files;
}

/// By the name alone. Links are followed, since Hugging Face's cache keeps every file behind one.
bool stays_in_folder(const std::string& name) {
  const Path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), Path("..")) == path.end();
}

TensorFiles open_index(const std::string& index) {
  const std::map<std::string, std::string> homes = read_safetensors_index(index);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : homes) {
    if (!stays_in_folder(shard))
      fail("{}: the shard {:?} of {:?} is no file in the index's folder", index, shard, tensor);
    shards.insert(shard);
  }
  const std::vector<std::string> names(shards.begin(), shards.end());
  TensorFiles files = open_each(Path(index).parent_path(), names);

  std::set<std::string_view> found;
  for (const TensorFile& file : files) {
    for (const FileTensor& tensor : file.weights()) found.insert(tensor.info.name);
  }
  for (const auto& [tensor, shard] : homes) {
    if (!found.contains(tensor))
      fail("{}: it lists {:?} in {}, which does not have it", index, tensor, shard);
  }
  return files;
}

/// The sorted names in `folder` that fit `pattern`. Hidden ones are left out: macOS puts a "._NAME"
/// beside each file of an archive.
std::vector<std::string> names_in(const std::string& folder, const char* pattern) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0) names.push_back(std::move(name));
  }
  if (error) fail("{}: cannot be read: {}", folder, error.message());
  std::ranges::sort(names);
  return names;
}

/// For "model-00002-of-00003.safetensors", all three names. For another form of name, itself.
std::vector<std::string> all_shards_with(const std::string& name) {
  constexpr std::string_view form = "-#####-of-#####.safetensors";
  const auto fits = [](char c, char wanted) {
    return wanted == '#' ? c >= '0' && c <= '9' : c == wanted;
  };
  const std::size_t stem = name.size() - std::min(name.size(), form.size());
  if (!std::ranges::equal(name.substr(stem), form, fits)) return {name};
  std::vector<std::string> names(std::stoi(name.substr(stem + form.find("of-") + 3)));
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] =
        fmt::format("{}-{:05}-of-{:05}.safetensors", name.substr(0, stem), i + 1, names.size());
  }
  return names;
}

[[noreturn]] void fail_several_models(const std::string& folder,
                                      std::span<const std::string> names) {
  fail("{}: it may hold several models: {}. Name the file to load", folder, listed_names(names));
}

TensorFiles open_folder(const std::string& folder) {
  if (const auto whole = names_in(folder, "model.safetensors"); !whole.empty())
    return open_each(folder, whole);

  std::vector<std::string> indices = names_in(folder, "model.safetensors.index.json");
  if (indices.empty()) indices = names_in(folder, "*.safetensors.index.json");
  if (indices.size() > 1) fail_several_models(folder, indices);
  if (!indices.empty()) return open_index(Path(folder) / indices[0]);

  if (const auto names = names_in(folder, "*.safetensors"); !names.empty()) {
    const std::vector<std::string> shards = all_shards_with(names[0]);
    if (!std::ranges::includes(shards, names)) fail_several_models(folder, names);
    return open_each(folder, shards);
  }
  const std::vector<std::string> arrays = names_in(folder, "*.npy");
  if (arrays.empty()) fail("{}: it is a directory with no safetensors or npy files", folder);
  return open_each(folder, arrays);
}

}  // namespace

std::list<TensorFile> open_weight_files(const std::string& path) {
  if (std::error_code unknown; std::filesystem::is_directory(path, unknown))
    return open_folder(path);
  if (lower_case(path).ends_with(".json")) return open_index(path);
  return open_each({}, {&path, 1});
}

}  // namespace einloom
