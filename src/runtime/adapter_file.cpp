#include "runtime/adapter_file.h"

#include <algorithm>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/store_file.h"

namespace einloom {
namespace {

constexpr const char* adapters_key = "einloom.lora.adapters";
constexpr const char* alphas_key = "einloom.lora.alphas";
constexpr const char* companions_key = "einloom.lora.companions";

}  // namespace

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
  std::vector<TensorSource> tensors;
  for (const auto& [name, entry] : store.entries()) {
    if (is_adapter_name(name) || entry.goes_with_adapters)
      tensors.push_back(source_of(name, entry, entry.trained, path));
  }
  write_tensor_file(path, tensors, {}, describe_adapters(store));
}

}  // namespace einloom
