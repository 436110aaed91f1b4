#include "runtime/load_selection.h"

#include <algorithm>

#include "base/array.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/names.h"

namespace einloom {
namespace {

std::vector<std::string_view> between_stars(std::string_view pattern) {
  std::vector<std::string_view> pieces;
  for (std::size_t star = 0; star != std::string_view::npos; pattern.remove_prefix(star + 1)) {
    star = pattern.find('*');
    pieces.push_back(pattern.substr(0, star));
  }
  return pieces;
}

/// What each `*` stands for, if `name` fits. All but the last take as little as they can.
std::optional<std::vector<std::string_view>> captures(std::string_view pattern,
                                                      std::string_view name) {
  const std::vector<std::string_view> pieces = between_stars(pattern);
  if (!name.starts_with(pieces[0])) return std::nullopt;
  name.remove_prefix(pieces[0].size());
  std::vector<std::string_view> captured;
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    const std::size_t at = i + 1 < pieces.size() ? name.find(pieces[i]) : name.rfind(pieces[i]);
    if (at == std::string_view::npos) return std::nullopt;
    captured.push_back(name.substr(0, at));
    name.remove_prefix(at + pieces[i].size());
  }
  if (!name.empty()) return std::nullopt;
  return captured;
}

void check_load_options(const LoadOptions& options) {
  for (const auto& [from, to] : options.rename) {
    if (std::ranges::count(to, '*') > std::ranges::count(from, '*'))
      fail("the new name {:?} has more stars than {:?}, which it replaces", to, from);
  }
  for (const ConvertRule& conversion : options.convert) {
    if (!conversion.function) fail("the conversion of {:?} has no function", conversion.names);
  }
  if (options.dtype && !is_float(*options.dtype))
    fail("LoadOptions::dtype is {}, but must be f32, f16 or bf16", name_of(*options.dtype));
}

[[noreturn]] void fail_unmatched(std::string_view option, const std::string& pattern,
                                 std::span<const std::string> names) {
  fail("the pattern {:?} to {} matches no tensor among {}", pattern, option, listed_names(names));
}

}  // namespace

std::string renamed(std::span<const RenameRule> rules, std::string name) {
  for (const RenameRule& rule : rules) {
    const auto captured = captures(rule.from, name);
    if (!captured) continue;
    std::string result;
    auto next = captured->begin();
    for (const char c : rule.to) result += c == '*' ? *next++ : std::string_view(&c, 1);
    name = std::move(result);
  }
  return name;
}

LoadSelection::LoadSelection(const std::string& path, const std::list<TensorFile>& files,
                             const LoadOptions& options) {
  try {
    check_load_options(options);
    leave_out(files, options);
    for (const RenameRule& rule : options.rename) rename(rule);
    require_distinct_names();
    for (const ConvertRule& conversion : options.convert) convert(conversion);
    if (options.dtype) change_float_type(*options.dtype);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

std::vector<std::string> LoadSelection::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const FileTensor& tensor : tensors_) names.push_back(tensor.info.name);
  return names;
}

void LoadSelection::leave_out(const std::list<TensorFile>& files, const LoadOptions& options) {
  std::vector<std::string> in_files;
  for (const TensorFile& file : files) {
    for (const FileTensor& tensor : file.weights()) {
      const std::string& name = in_files.emplace_back(tensor.info.name);
      if (matches_any(options.skip, name)) {
        skipped_.insert(renamed(options.rename, name));
      } else {
        tensors_.push_back(tensor);
      }
    }
    starts_.push_back(tensors_.size());
  }
  if (in_files.empty()) fail("it holds no tensors");
  if (const std::string* pattern = unmatched_pattern(options.skip, in_files))
    fail_unmatched("skip", *pattern, in_files);
  if (tensors_.empty()) fail("all of its tensors are skipped");
}

void LoadSelection::rename(const RenameRule& rule) {
  bool matched = false;
  for (FileTensor& tensor : tensors_) {
    matched = matched || captures(rule.from, tensor.info.name).has_value();
    std::string name = renamed({&rule, 1}, tensor.info.name);
    if (name.empty()) fail("renaming leaves {:?} without a name", tensor.info.name);
    tensor.info.name = std::move(name);
  }
  if (!matched) fail_unmatched("rename", rule.from, names());
}

void LoadSelection::require_distinct_names() const {
  std::set<std::string_view> seen;
  for (const FileTensor& tensor : tensors_) {
    if (!seen.insert(tensor.info.name).second)
      fail("two tensors would be loaded as {:?}. Skip one", tensor.info.name);
  }
}

void LoadSelection::convert(const ConvertRule& conversion) {
  bool matched = false;
  for (FileTensor& tensor : tensors_) {
    if (!name_matches(conversion.names, tensor.info.name)) continue;
    matched = true;
    Array values = values_of(tensor);
    if (is_float(values.dtype())) values = values.as(DType::f32);
    try {
      values = conversion.function(values);
      replace(tensor, values.as(tensor_type(values.dtype())));
    } catch (const Error& error) {
      fail("converting {:?}: {}", tensor.info.name, error.what());
    }
  }
  if (!matched) fail_unmatched("convert", conversion.names, names());
}

void LoadSelection::change_float_type(DType dtype) {
  for (FileTensor& tensor : tensors_) {
    const TensorInfo& info = tensor.info;
    if (!is_float(info.type.dtype) || (info.type.dtype == dtype && info.quantized.empty()))
      continue;
    replace(tensor,
            converted_within_range(values_of(tensor), dtype, fmt::format("{:?}", info.name)));
  }
}

void LoadSelection::replace(FileTensor& tensor, Array values) {
  const Array& kept = converted_[&tensor] = std::move(values);
  tensor = {{tensor.info.name, type_of(kept)}, kept.bytes()};
}

}  // namespace einloom
