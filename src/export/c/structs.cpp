#include "export/c/structs.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace einloom::exporting {
namespace {

/// A member whose type is a struct, or a tensor.
struct Member {
  std::string name;
  std::optional<std::size_t> layout;
  std::size_t count = 0;  // of an array
  bool operator==(const Member&) const = default;
};

/// What comes before the last word of `name`, and that word.
std::pair<std::string, std::string> split_last_word(const std::string& name) {
  const std::size_t start = name.rfind('.') + 1;
  return {name.substr(0, start), name.substr(start)};
}

std::string stem_of(const std::string& name) {
  const std::string stem = without_number(name);
  return stem.empty() ? "layer" : identifier(stem);
}

}  // namespace

struct WeightStructs::Layout {
  std::vector<Member> members;
  std::vector<std::string> prefixes;  // of the groups that have it
  std::string stem;
  bool has_one_stem = true;

  std::string name() const {
    constexpr std::size_t most_words = 3;
    if (has_one_stem || members.size() > most_words) return stem + "_weights";
    std::string joined;
    for (const Member& member : members) joined += (joined.empty() ? "" : "_and_") + member.name;
    return members.size() == 1 ? "only_" + joined : joined;
  }
};

WeightStructs::WeightStructs(const StoredTensors& tensors, const std::set<std::string>& prefixes)
    : tensors_(tensors), groups_{{"", {}}}, tensor_paths_(tensors.all().size()) {
  for (int tensor = 0; tensor < tensor_paths_.size(); ++tensor) {
    const std::string& name = tensors.all()[tensor].name;
    std::string owner;
    for (std::size_t end = name.find('.'); end != std::string::npos;
         end = name.find('.', end + 1)) {
      const std::string prefix = name.substr(0, end + 1);
      if (!prefixes.contains(prefix)) continue;
      if (groups_.try_emplace(prefix).second) groups_[owner].children.push_back(prefix);
      owner = prefix;
    }
    groups_[owner].tensors.push_back(tensor);
  }
  std::vector<Layout> layouts;
  lay_out("", "", layouts);
  complete_paths("");

  Names names;
  std::vector<std::string> types;
  types.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    const bool is_root = &layout == &layouts.back();
    const std::string first = identifier(layout.prefixes[0] + "weights");
    const std::string& type =
        types.emplace_back(is_root ? "weights" : names.take(layout.name(), first));
    for (const std::string& prefix : layout.prefixes) groups_[prefix].type = type;
    definitions_ += fmt::format("struct {} {{\n", type);
    for (const auto& [name, inner, count] : layout.members) {
      definitions_ += fmt::format("  struct {} {}{};\n", inner ? types[*inner] : "ggml_tensor *",
                                  name, count > 0 ? fmt::format("[{}]", count) : "");
    }
    definitions_ += layout.members.empty() ? "  char none;\n};\n\n" : "};\n\n";
  }
}

std::size_t WeightStructs::lay_out(const std::string& prefix, const std::string& own_name,
                                   std::vector<Layout>& layouts) {
  const Group& group = groups_.at(prefix);
  std::map<std::string, std::size_t> inner;  // the layouts of the children, by their own names
  const auto name_within = [&](const std::string& child) {
    return child.substr(prefix.size(), child.size() - prefix.size() - 1);
  };
  for (const std::string& child : group.children)
    inner[name_within(child)] = lay_out(child, name_within(child), layouts);

  Names names;
  std::vector<Member> members;
  for (const int tensor : group.tensors) {
    tensor_paths_[tensor] =
        names.take(identifier(tensors_.all()[tensor].name.substr(prefix.size())));
    members.push_back({tensor_paths_[tensor]});
  }
  for (const std::string& child : group.children) {
    if (!groups_.at(child).path.empty()) continue;
    const std::string name = name_within(child);
    const auto [before, last] = split_last_word(name);
    Member member = {.layout = inner.at(name)};
    for (; last == "0"; ++member.count) {
      const auto next = inner.find(before + std::to_string(member.count));
      if (next == inner.end() || next->second != member.layout ||
          !groups_.at(prefix + next->first + ".").path.empty())
        break;
    }
    if (member.count == 1) member.count = 0;
    const std::string own = without_number(name).empty() ? "layer " + name : name;
    member.name = names.take(member.count > 0 ? stem_of(name) : identifier(own));
    groups_.at(child).path = member.name;
    for (std::size_t i = 0; i < member.count; ++i)
      groups_.at(fmt::format("{}{}{}.", prefix, before, i)).path =
          fmt::format("{}[{}]", member.name, i);
    members.push_back(std::move(member));
  }

  // Their order is that of first use, so it may differ between groups that are alike.
  auto same = std::ranges::find_if(layouts, [&](const Layout& layout) {
    return std::ranges::is_permutation(layout.members, members);
  });
  if (same == layouts.end() || prefix.empty())
    same = layouts.insert(layouts.end(), Layout{std::move(members), {}, stem_of(own_name)});
  same->has_one_stem &= same->stem == stem_of(own_name);
  same->prefixes.push_back(prefix);
  return same - layouts.begin();
}

void WeightStructs::complete_paths(const std::string& prefix) {
  const Group& group = groups_.at(prefix);
  const std::string start = prefix.empty() ? "" : group.path + ".";
  for (const int tensor : group.tensors) tensor_paths_[tensor].insert(0, start);
  for (const std::string& child : group.children) {
    groups_.at(child).path.insert(0, start);
    complete_paths(child);
  }
}

std::string WeightStructs::path_to(const std::string& from, int tensor) const {
  return tensor_paths_[tensor].substr(from.empty() ? 0 : groups_.at(from).path.size() + 1);
}

std::string WeightStructs::path_to(const std::string& from, const std::string& prefix) const {
  return groups_.at(prefix).path.substr(from.empty() ? 0 : groups_.at(from).path.size() + 1);
}

}  // namespace einloom::exporting
