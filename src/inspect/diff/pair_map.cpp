#include "inspect/diff/pair_map.h"

#include <einloom/files.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace einloom::inspect {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// A `#` within a word is part of it, as in the names that ggml's scheduler gives.
std::string_view without_comment(std::string_view line) {
  if (trimmed(line).starts_with('#')) return "";
  return trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
}

void claim(const MapRule& rule, std::span<const SafetensorsEntry> activations,
           std::vector<bool>& covered) {
  bool is_known = false, is_new = false;
  for (std::size_t i = 0; i < activations.size(); ++i) {
    if (!rule.covers(activations[i].name)) continue;
    is_known = true;
    is_new = is_new || !covered[i];
    covered[i] = true;
  }
  if (!is_known) {
    fail("{}: no activation is called {:?}. The first is {:?}", rule.place, rule.activation,
         activations.front().name);
  }
  if (!is_new) fail("{}: earlier lines already cover {:?}", rule.place, rule.activation);
}

}  // namespace

std::optional<std::int64_t> order_of(std::string_view key) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), number);
  if (error != std::errc() || !key.substr(end - key.data()).starts_with(':')) return std::nullopt;
  return number;
}

bool MapRule::covers(const std::string& key) const {
  const auto matches = [&](const std::string& name) {
    return name == activation || fnmatch(activation.c_str(), name.c_str(), 0) == 0;
  };
  return matches(key) || (order_of(key) && matches(key.substr(key.find(':') + 1)));
}

bool MapRule::accepts(std::int64_t graph, int node, const std::string& name) const {
  return target == name || target == std::to_string(node) ||
         target == fmt::format("{}:{}", graph, node);
}

std::vector<MapRule> read_map(const std::string& path,
                              std::span<const SafetensorsEntry> activations) {
  const Array file = load_text(path);
  std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  std::vector<MapRule> rules;
  std::vector<bool> covered(activations.size());
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    const std::string_view line = without_comment(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (line.empty()) continue;
    const std::size_t sign = std::min(line.find('='), line.size());
    MapRule rule{fmt::format("{}:{}", path, number), std::string(trimmed(line.substr(0, sign))),
                 std::string(trimmed(line.substr(std::min(sign + 1, line.size()))))};
    if (rule.activation.empty() || rule.target.empty()) {
      fail("{}: expected ACTIVATION = NODE, or ACTIVATION = - to leave it out, but found {:?}",
           rule.place, line);
    }
    claim(rule, activations, covered);
    rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace einloom::inspect
