#include "runtime/adapter_file.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/load_selection.h"
#include "runtime/store_file.h"
#include "storage/gguf_header.h"
#include "storage/safetensors.h"

namespace einloom {
namespace {

constexpr const char* adapters_key = "einloom.lora.adapters";
constexpr const char* alphas_key = "einloom.lora.alphas";
constexpr const char* companions_key = "einloom.lora.companions";

/// Also a weight whose values einloom made up, and no file of the base has.
bool base_lacks(const std::string& name, const Store::Entry& entry) {
  const bool is_unsaved =
      entry.used_as_weight && !entry.saved && !is_adapter_name(name) &&
      (entry.source == Store::Source::init || entry.source == Store::Source::training);
  return is_unsaved || entry.goes_with_adapters;
}

Metadata describe_adapters_with(const Store& store,
                                bool (*is_companion)(const std::string&, const Store::Entry&)) {
  std::vector<std::string> adapters, companions;
  std::vector<double> alphas;
  for (const auto& [name, entry] : store.entries()) {
    if (is_companion(name, entry)) companions.push_back(name);
    if (!entry.alpha) continue;
    adapters.push_back(name);
    alphas.push_back(*entry.alpha);
  }
  Metadata metadata;
  if (!adapters.empty()) metadata = {{adapters_key, adapters}, {alphas_key, alphas}};
  if (!companions.empty()) metadata[companions_key] = companions;
  return metadata;
}

std::span<const std::string> texts_at(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  const auto* texts = std::get_if<std::vector<std::string>>(&found->second);
  return texts != nullptr ? *texts : std::span<const std::string>();
}

bool are_only_adapters(std::span<const std::string> names, const Metadata& metadata) {
  if (metadata.contains(lora_alpha_key)) return true;
  const std::span listed = texts_at(metadata, companions_key);
  const std::set<std::string_view> companions(listed.begin(), listed.end());
  return !names.empty() && std::ranges::all_of(names, [&](const std::string& name) {
    return is_adapter_name(name) || companions.contains(name);
  });
}

bool is_adapters_file(std::string_view contents) {
  const std::span bytes = std::as_bytes(std::span(contents));
  if (!is_safetensors(bytes, "")) {
    const Metadata metadata = read_gguf_header(bytes, "").metadata;
    return are_only_adapters(texts_at(metadata, file_format::names_key), metadata);
  }
  std::vector<std::string> names;
  std::ranges::transform(read_safetensors(bytes, ""), std::back_inserter(names),
                         &SafetensorsEntry::name);
  return are_only_adapters(names, read_safetensors_metadata(bytes, ""));
}

}  // namespace

const OutputKind adapters_file_kind{"a file of adapters", is_adapters_file};

bool holds_only_adapters(const TensorFile& file) {
  std::vector<std::string> names;
  names.reserve(file.weights().size());
  for (const FileTensor& tensor : file.weights()) names.push_back(tensor.info.name);
  return are_only_adapters(names, file.metadata());
}

void AlphaCheck::require(const Store& store, const LoraOptions& lora, std::string_view owner) {
  if (passed_at_ == store.alpha_changes()) return;
  for (const auto& [name, entry] : store.entries()) {
    if (entry.alpha.value_or(lora.alpha) == lora.alpha || !picks_adapter(lora, name)) continue;
    fail("{}: the adapter {:?} was trained with alpha {}, but LoraOptions has {}", owner, name,
         *entry.alpha, lora.alpha);
  }
  passed_at_ = store.alpha_changes();
}

void check_adapters_fit(const Store& store, const ir::Graph& traced, std::string_view owner) {
  std::set<std::string_view> used;
  for (const ir::Input& input : traced.inputs) used.insert(input.name);
  for (const auto& [name, adapter] : store.entries()) {
    const std::string weight = adapted_weight_of(name);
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
  return describe_adapters_with(store, [](const std::string&, const Store::Entry& entry) {
    return entry.goes_with_adapters;
  });
}

AdapterNotes::AdapterNotes(const TensorFile& file, std::span<const RenameRule> renames) {
  if (file.has(lora_alpha_key)) alpha_of_run_ = file.get<double>(lora_alpha_key);
  if (file.has(companions_key)) {
    for (const std::string& name : file.get<std::vector<std::string>>(companions_key))
      companions_.insert(renamed(renames, name));
  }
  if (!file.has(adapters_key)) return;
  const auto& names = file.get<std::vector<std::string>>(adapters_key);
  const auto& alphas = file.get<std::vector<double>>(alphas_key);
  if (alphas.size() != names.size()) file.fail_at(alphas_key);
  for (std::size_t i = 0; i < names.size(); ++i) alphas_[renamed(renames, names[i])] = alphas[i];
}

void AdapterNotes::apply(Store& store, const std::string& name) const {
  Store::Entry& entry = store.at(name);
  if (is_adapter_name(name)) {
    const auto found = alphas_.find(name);
    store.set_alpha(entry, found != alphas_.end() ? found->second : alpha_of_run_);
  } else if (alpha_of_run_ || companions_.contains(name)) {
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
  require_replaceable(path, adapters_file_kind);
  std::vector<TensorSource> tensors;
  for (const auto& [name, entry] : store.entries()) {
    if (!is_adapter_name(name) && !base_lacks(name, entry)) continue;
    if (auto source = source_before_inference(name, entry, entry.trained, path))
      tensors.push_back(std::move(*source));
  }
  write_weight_file(path, tensors, describe_adapters_with(store, base_lacks));
}

}  // namespace einloom
