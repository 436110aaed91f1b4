// What a file must say of its adapters, for them to act as they did in training.
#pragma once

#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// In a checkpoint of a run with LoRA.
inline constexpr const char* lora_alpha_key = "einloom.lora.alpha";

/// The alpha of each adapter, and the names of the tensors that were trained with them.
Metadata describe_adapters(const Store& store);

/// Throws if `path` holds anything but adapters, since a file without the base would replace it.
void require_only_adapters_at(const std::string& path);

/// Throws, in the name of `owner`, if a graph that was traced with LoRA leaves out adapters that
/// its weights have, or would run loaded ones on a base of random values.
void check_adapters_fit(const Store& store, const ir::Graph& traced, std::string_view owner);

/// What `describe_adapters` wrote.
class AdapterNotes {
 public:
  /// Throws if they are corrupt.
  explicit AdapterNotes(const TensorFile& file);

  bool is_companion(const std::string& name) const { return companions_.contains(name); }
  /// For an entry that was loaded from the file.
  void apply(const std::string& name, Store::Entry& entry) const;

 private:
  std::map<std::string, double> alphas_;
  std::optional<double> alpha_of_run_;
  std::set<std::string> companions_;
};

}  // namespace einloom
