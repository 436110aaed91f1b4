#include "capture/moshi/entries.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/json_depth.h"

namespace einloom::capture::moshi {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t max_offset = std::int64_t{1} << 52;
constexpr std::size_t max_group_depth = 64;
/// Each entry gets a copy of the names of the groups around it.
constexpr std::size_t max_group_bytes = 4096;

[[noreturn]] void explain_syntax_error(std::string_view text, std::size_t position) {
  const std::size_t at = std::min(position, text.size() + 1) - 1;
  const auto line_number = std::ranges::count(text.substr(0, at), '\n') + 1;
  if (at == text.size()) fail("it is truncated: the JSON ends early, in line {}", line_number);
  // The parser stops at the "i" of inf, and at the "a" of nan, which began like null.
  const std::string_view near = text.substr(at == 0 ? 0 : at - 1, 4);
  if (near.ends_with("inf")) {
    fail(
        "line {} is not JSON: moshi.cpp wrote an infinite parameter as a bare inf. Replace inf "
        "with 1e39",
        line_number);
  }
  if (near.starts_with("nan"))
    fail("line {} is not JSON: moshi.cpp wrote a parameter that is NaN as a bare nan", line_number);
  if (near.starts_with('"') || near.starts_with('\\')) {
    fail(
        "line {} is not JSON: moshi.cpp does not escape a quote or a backslash in a name. Put a "
        "backslash before it",
        line_number);
  }
  fail("line {} is not JSON", line_number);
}

/// "file:line:function", which the writer may have cut anywhere.
Frame parse_caller(const std::string& caller) {
  for (std::size_t colon = caller.find(':'); colon != std::string::npos;
       colon = caller.find(':', colon + 1)) {
    int line = 0;
    const char* end = caller.data() + caller.size();
    const char* after = std::from_chars(caller.data() + colon + 1, end, line).ptr;
    if (line > 0 && after != end) return {caller.substr(0, colon), line, {after + 1, end}};
  }
  return {.file = caller, .function = caller};
}

std::vector<std::string> groups_of(const Json& groups, std::string id) {
  std::vector<std::string> path;
  for (std::size_t bytes = 0; id != "0";) {
    if (!groups.contains(id)) fail("there is no group {:?}", id);
    if (path.size() == max_group_depth)
      fail("the group {:?} lies inside itself, or nests past the limit of {}", id, max_group_depth);
    path.insert(path.begin(), groups[id].at(0).get<std::string>());
    bytes += path.front().size();
    if (bytes > max_group_bytes)
      fail("the names of nested groups are past the limit of {} bytes", max_group_bytes);
    id = groups[id].at(1).get<std::string>();
  }
  return path;
}

std::vector<double> numbers_in(const Json& parameters) {
  if (parameters.is_boolean()) return {parameters.get<bool>() ? 1.0 : 0.0};
  if (parameters.is_number()) return {parameters.get<double>()};
  return parameters.is_array() ? parameters.get<std::vector<double>>() : std::vector<double>();
}

Entry parse_entry(const Json& fields, const Json& groups) {
  const Json& layout = fields.at(3);
  Entry entry{.call = fields.at(0).get<std::string>(),
              .parameters = numbers_in(fields.at(2)),
              .type = layout.at(0).get<std::string>(),
              .offset = whole_number(layout.at(2).get<double>(), max_offset),
              .bytes = whole_number(layout.at(3).get<double>(), max_offset),
              .name = fields.at(4).get<std::string>(),
              .groups = groups_of(groups, fields.at(5).get<std::string>()),
              .caller = parse_caller(fields.at(6).get<std::string>())};
  const auto sizes = layout.at(1).get<std::vector<double>>();
  if (sizes.empty() || sizes.size() > entry.ne.size()) fail("a tensor has {} axes", sizes.size());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    entry.ne[axis] = whole_number(sizes[axis], max_span_bytes);
  return entry;
}

/// The file is in address order. ggml ran the nodes in the order of this depth-first walk.
std::vector<Entry> walk(const Json& tensors, const Json& groups, const Json& roots) {
  std::vector<Entry> entries;
  std::unordered_map<std::string, int> indices;  // `none` while an entry waits for its sources
  struct Visit {
    std::string id;
    std::vector<std::string> sources;
    std::size_t next = 0;
  };
  std::vector<Visit> path = {{"", roots.get<std::vector<std::string>>()}};
  while (true) {
    Visit& visit = path.back();
    if (visit.next < visit.sources.size()) {
      const std::string id = visit.sources[visit.next++];
      const auto [known, is_new] = indices.try_emplace(id, none);
      if (!is_new && known->second == none) fail("the tensor {:?} depends on itself", id);
      if (!tensors.contains(id)) fail("there is no tensor {:?}", id);
      if (is_new) path.push_back({id, tensors[id].at(1).get<std::vector<std::string>>()});
      continue;
    }
    if (path.size() == 1) return entries;
    Entry& entry = entries.emplace_back(parse_entry(tensors[visit.id], groups));
    for (const std::string& source : visit.sources) entry.sources.push_back(indices[source]);
    indices[visit.id] = static_cast<int>(entries.size()) - 1;
    path.pop_back();
  }
}

}  // namespace

std::int64_t whole_number(double number, std::int64_t limit) {
  if (number < 0 || number > static_cast<double>(limit) || number != std::floor(number))
    fail("{} is not a whole number from 0 to {}", number, limit);
  return static_cast<std::int64_t>(number);
}

Entries parse_entries(const std::string& text) {
  check_json_depth(text);
  try {
    const Json file = Json::parse(text);
    return {walk(file.at("tensor"), file.at("groups"), file.at("forward_expand")),
            whole_number(file.at("nbytes").get<double>(), max_offset)};
  } catch (const Json::parse_error& error) {
    explain_syntax_error(text, error.byte);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("it is JSON, but not a moshi.cpp capture: {}", cause.substr(cause.find("] ") + 2));
  }
}

}  // namespace einloom::capture::moshi
