// The stored tensors as nested C structs, one for each group. Groups that are alike share a type,
// and those that are numbered from 0 are an array.
#pragma once

#include "export/c/names.h"
#include "export/tensors.h"

namespace einloom::exporting {

class WeightStructs {
 public:
  /// `prefixes` are those of the groups, as "block.3.".
  WeightStructs(const StoredTensors& tensors, const std::set<std::string>& prefixes);

  /// Each type, after those of its members. The last is `struct weights`, the whole model's.
  const std::string& definitions() const { return definitions_; }
  const std::string& type_of(const std::string& prefix) const { return groups_.at(prefix).type; }
  /// The way from the struct of the group `from` to a tensor or a group, as "block[3].up.weight".
  std::string path_to(const std::string& from, int tensor) const;
  std::string path_to(const std::string& from, const std::string& prefix) const;

 private:
  struct Group {
    std::vector<int> tensors;
    std::vector<std::string> children;
    std::string type, path;
  };
  struct Layout;

  /// Names the members of a group, and gives its place in `layouts`.
  std::size_t lay_out(const std::string& prefix, const std::string& own_name,
                      std::vector<Layout>& layouts);
  void complete_paths(const std::string& prefix);

  const StoredTensors& tensors_;
  std::map<std::string, Group> groups_;
  std::vector<std::string> tensor_paths_;
  std::string definitions_;
};

}  // namespace einloom::exporting
