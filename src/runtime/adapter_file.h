// What a file must say of its adapters, for them to act as they did in training.
#pragma once

#include "runtime/store.h"
#include "storage/output.h"
#include "storage/tensor_file.h"

namespace einloom {

/// In a checkpoint of a run with LoRA.
inline constexpr const char* lora_alpha_key = "einloom.lora.alpha";

/// The alpha of each adapter, and the names of the tensors that were trained with them.
Metadata describe_adapters(const Store& store);

/// All that a file without the base may replace: adapters, or a checkpoint of them.
extern const OutputKind adapters_file_kind;
/// Whether it is such a file.
bool holds_only_adapters(const TensorFile& file);

/// For each run of one program or trainer. It looks at the adapters only after an alpha has
/// changed.
class AlphaCheck {
 public:
  /// Throws, in the name of `owner`, if an adapter that `lora` picks was trained with another
  /// alpha.
  void require(const Store& store, const LoraOptions& lora, std::string_view owner);

 private:
  std::int64_t passed_at_ = 0;
};

/// Throws, in the name of `owner`, if a graph that was traced with LoRA leaves out adapters that
/// its weights have, or would run loaded ones on a base of random values.
void check_adapters_fit(const Store& store, const ir::Graph& traced, std::string_view owner);

/// What `describe_adapters` wrote.
class AdapterNotes {
 public:
  /// By the names that `renames` give. Throws if they are corrupt.
  AdapterNotes(const TensorFile& file, std::span<const RenameRule> renames);

  /// For an entry that was loaded from the file.
  void apply(Store& store, const std::string& name) const;

 private:
  std::map<std::string, double> alphas_;
  std::optional<double> alpha_of_run_;
  std::set<std::string> companions_;
};

}  // namespace einloom
