#include "runtime/adapter_file.h"

#include <algorithm>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/store_file.h"
#include "storage/atomic_file.h"

namespace einloom {
namespace {

constexpr const char* adapters_key = "einloom.lora.adapters";
constexpr const char* alphas_key = "einloom.lora.alphas";
constexpr const char* companions_key = "einloom.lora.companions";

/// Whether einloom made up this weight's values, and no file of the base has them.
bool is_unsaved(const std::string& name, const Store::Entry& entry) {
  return entry.used_as_weight && !entry.saved && !is_adapter_name(name) &&
         (entry.source == Store::Source::init || entry.source == Store::Source::training);
}

bool holds_only_adapters(const std::string& path) try {
  const TensorFile file(path);
  if (file.foreign()) return false;
  if (file.has(lora_alpha_key)) return true;
  const AdapterNotes notes(file);
  return std::ranges::all_of(file.weights(), [&](const FileTensor& tensor) {
    return is_adapter_name(tensor.info.name) || notes.is_companion(tensor.info.name);
  });
} catch (const Error&) {
  return false;
}

}  // namespace

void require_only_adapters_at(const std::string& path) {
  require_writable_file(path);
  if (!may_exist(path) || MappedFile(path).bytes().empty() || holds_only_adapters(path)) return;
  fail(
      "{}: it exists and is not a file of adapters, so it would be lost. Choose another name, or "
      "remove it",
      path);
}

void check_adapters_fit(const Store& store, const ir::Graph& traced, std::string_view owner) {
  std::set<std::string_view> used;
  for (const ir::Input& input : traced.inputs) used.insert(input.name);
  for (const auto& [name, adapter] : store.entries()) {
    const std::string weight = name.substr(0, name.rfind('.'));
    if (!is_adapter_name(name) || adapter.source == Store::Source::init || !used.contains(weight))
      continue;
    if (!used.contains(name)) {
      fail(
          "{}: {:?} has adapters, but no target of LoraOptions matches it. Give the targets of the "
          "training",
          owner, weight);
    }
    const Store::Entry* base = store.find(weight);
    if (adapter.needs_base && (base == nullptr || base->source == Store::Source::init))
      fail("{}: the adapters of {:?} were loaded, but that weight was not. Load the base too",
           owner, weight);
  }
}

Metadata describe_adapters(const Store& store) {
  std::vector<std::string> adapters, companions;
  std::vector<double> alphas;
  for (const auto& [name, entry] : store.entries()) {
    if (entry.goes_with_adapters) companions.push_back(name);
    if (!entry.alpha) continue;
    adapters.push_back(name);
    alphas.push_back(*entry.alpha);
  }
  Metadata metadata;
  if (!adapters.empty()) metadata = {{adapters_key, adapters}, {alphas_key, alphas}};
  if (!companions.empty()) metadata[companions_key] = companions;
  return metadata;
}

AdapterNotes::AdapterNotes(const TensorFile& file) {
  if (file.has(lora_alpha_key)) alpha_of_run_ = file.get<double>(lora_alpha_key);
  if (file.has(companions_key)) {
    const auto& names = file.get<std::vector<std::string>>(companions_key);
    companions_.insert(names.begin(), names.end());
  }
  if (!file.has(adapters_key)) return;
  const auto& names = file.get<std::vector<std::string>>(adapters_key);
  const auto& alphas = file.get<std::vector<double>>(alphas_key);
  if (alphas.size() != names.size()) file.fail_at(alphas_key);
  for (std::size_t i = 0; i < names.size(); ++i) alphas_[names[i]] = alphas[i];
}

void AdapterNotes::apply(const std::string& name, Store::Entry& entry) const {
  if (is_adapter_name(name)) {
    const auto found = alphas_.find(name);
    entry.alpha = found != alphas_.end() ? found->second : alpha_of_run_;
  } else if (alpha_of_run_ || is_companion(name)) {
    entry.goes_with_adapters = true;  // a checkpoint holds nothing of the base
  }
}

void save_adapters(const Weights& weights, const std::string& path) {
  const Store& store = Access::store(weights);
  if (!store.saves()) return;
  if (std::ranges::none_of(store.entries(),
                           [](const auto& e) { return is_adapter_name(e.first); })) {
    fail(
        "{}: not written, since there are no adapters. They exist once a Trainer with LoRA has run",
        path);
  }
  require_only_adapters_at(path);
  std::vector<TensorSource> tensors;
  std::vector<std::string> companions;
  for (const auto& [name, entry] : store.entries()) {
    const bool is_companion = entry.goes_with_adapters || is_unsaved(name, entry);
    if (is_companion) companions.push_back(name);
    if (is_companion || is_adapter_name(name))
      tensors.push_back(source_of(name, entry, entry.trained, path));
  }
  Metadata metadata = describe_adapters(store);
  if (!companions.empty()) metadata[companions_key] = companions;
  write_tensor_file(path, tensors, {}, std::move(metadata));
}

}  // namespace einloom
