// What a file must say of its adapters, for them to act as they did in training.
#pragma once

#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// In a checkpoint of a run with LoRA.
inline constexpr const char* lora_alpha_key = "einloom.lora.alpha";

/// The alpha of each adapter, and the names of the tensors that were trained with them.
Metadata describe_adapters(const Store& store);

/// What `describe_adapters` wrote.
class AdapterNotes {
 public:
  /// Throws if they are corrupt.
  explicit AdapterNotes(const TensorFile& file);

  /// For an entry that was loaded from the file.
  void apply(const std::string& name, Store::Entry& entry) const;

 private:
  std::map<std::string, double> alphas_;
  std::optional<double> alpha_of_run_;
  std::set<std::string> companions_;
};

}  // namespace einloom
