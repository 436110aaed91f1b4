#include "runtime/unused_tensors.h"

#include <algorithm>
#include <cstdio>
#include <exception>
#include <iterator>

#include "base/dtype.h"
#include "base/error.h"
#include "base/names.h"
#include "ops/adapters.h"

namespace einloom {
namespace {

using NameSet = std::set<std::string>;
/// The names of unused tensors, by the file that they came from.
using UnusedByFile = std::map<std::string, std::vector<std::string>>;

/// The name without the word for its role: "fc" for "fc.bias", "rnn.ih_l0" for "rnn.bias_ih_l0".
std::string layer_of(const std::string& name) {
  const std::size_t last = name.rfind('.') + 1;
  const std::string words = fmt::format("_{}_", name.substr(last));
  for (const std::string_view role :
       {"_weight_", "_bias_", "_gamma_", "_beta_", "_running_mean_", "_running_var_"}) {
    const std::size_t at = words.rfind(role);
    if (at == std::string::npos) continue;
    const std::string rest = std::string(words).replace(at, role.size(), "_");
    if (rest == "_") return name.substr(0, last == 0 ? 0 : last - 1);
    return name.substr(0, last) + rest.substr(1, rest.size() - 2);
  }
  return name;
}

void require_whole_layers(const UnusedByFile& unused, const NameSet& needed) {
  if (unused.empty()) return;
  std::map<std::string, std::string_view> layers;
  for (const std::string& name : needed) layers[layer_of(name)] = name;
  for (const auto& [path, names] : unused) {
    std::vector<std::string> forgotten;
    std::ranges::copy_if(names, std::back_inserter(forgotten),
                         [&](const std::string& name) { return layers.contains(layer_of(name)); });
    if (forgotten.empty()) continue;
    fail(
        "{}: the model uses only part of a layer: it uses {:?}, but not {}. If that is meant, name "
        "what it leaves out in LoadOptions::allow_unused",
        path, layers.at(layer_of(forgotten[0])), listed_names(forgotten));
  }
}

UnusedByFile unused_by_file(const Store& store, const NameSet& needed) {
  UnusedByFile unused;
  for (const auto& [name, entry] : store.entries()) {
    if (!entry.expected_by.empty() && !needed.contains(name))
      unused[entry.expected_by].push_back(name);
  }
  return unused;
}

/// The candidate that shares the most letters with `name` at its two ends, if that is half of them.
std::string_view most_similar(std::string_view name, std::span<const std::string_view> candidates) {
  const auto shared = [&](std::string_view other) {
    const auto front = std::ranges::mismatch(name, other).in1 - name.begin();
    const auto back = std::mismatch(name.rbegin(), name.rend(), other.rbegin(), other.rend());
    return front + (back.first - name.rbegin());
  };
  const auto best = std::ranges::max_element(candidates, {}, shared);
  return best != candidates.end() && 2 * shared(*best) >= std::ssize(name) ? *best : "";
}

[[noreturn]] void fail_missing_input(const Store& store, const ir::Input& input,
                                     const NameSet& needed) {
  std::vector<std::string_view> candidates;
  for (const auto& [name, entry] : store.entries()) {
    if (entry.source == Store::Source::file && !needed.contains(name) &&
        entry.stored.value_type().shape == input.type.shape)
      candidates.push_back(name);
  }
  store.complete_file().fail_missing_weight(input.name, most_similar(input.name, candidates));
}

}  // namespace

bool expects_use(const TensorInfo& tensor, const LoadOptions& options) {
  return is_float(tensor.type.dtype) && !is_adapter_name(tensor.name) &&
         !matches_any(options.allow_unused, tensor.name);
}

void check_loaded_weights(Store& store, const ir::Graph& traced, std::vector<ir::Value> results) {
  NameSet needed = store.needed();
  for (const ir::Update& update : traced.updates) {
    results.push_back(update.value);
    needed.insert(traced.inputs[update.input].name);
  }
  const std::vector<bool> is_needed = ir::needed_by(traced, results);
  for (std::size_t id = 0; id < traced.nodes.size(); ++id) {
    const ir::Node& node = traced.nodes[id];
    if (!is_needed[id] || node.op != ir::Op::input) continue;
    const ir::Input& input = traced.inputs[node.get<ir::InputSlot>().index];
    if (input.role == ir::Role::weight || input.role == ir::Role::state) needed.insert(input.name);
  }
  for (const ir::Input& input : traced.inputs) {
    if (input.role == ir::Role::weight && needed.contains(input.name) &&
        store.find(input.name) == nullptr && !is_adapter_name(input.name) &&
        !store.complete_file().may_lack(input.name))
      fail_missing_input(store, input, needed);
  }
  require_whole_layers(unused_by_file(store, needed), needed);
  store.note_needed(std::move(needed));
}

void check_has_every_weight(const Store& store, const CompleteFile& file,
                            std::span<const FileTensor> tensors) {
  std::set<std::string_view> names;
  for (const FileTensor& tensor : tensors) names.insert(tensor.info.name);
  for (const auto& [name, entry] : store.entries()) {
    if (!entry.used_as_weight || names.contains(name) || file.may_lack(name)) continue;
    std::vector<std::string_view> candidates;
    for (const FileTensor& tensor : tensors) {
      if (!store.needed().contains(tensor.info.name) &&
          tensor.info.type.shape == entry.stored.value_type().shape)
        candidates.push_back(tensor.info.name);
    }
    file.fail_missing_weight(name, most_similar(name, candidates));
  }
}

void check_whole_layers(const Store& store, const std::string& path,
                        std::span<const FileTensor> tensors, const LoadOptions& options) {
  UnusedByFile unused;
  for (const FileTensor& tensor : tensors) {
    if (expects_use(tensor.info, options) && !store.needed().contains(tensor.info.name))
      unused[path].push_back(tensor.info.name);
  }
  require_whole_layers(unused, store.needed());
}

std::vector<std::string> unused_names(const Store& store) {
  std::vector<std::string> all;
  for (const auto& [path, names] : unused_by_file(store, store.needed()))
    all.insert(all.end(), names.begin(), names.end());
  std::ranges::sort(all);
  return all;
}

void warn_of_unused(const Store& store) {
  // After an error, the programs that would have used them may not have had their turn.
  if (store.needed().empty() || !store.saves() || std::uncaught_exceptions() > 0) return;
  for (const auto& [path, names] : unused_by_file(store, store.needed())) {
    const std::string warning = fmt::format(
        "einloom: warning: {}: no program used {}. If that is meant, name {} in "
        "LoadOptions::allow_unused\n",
        path, listed_names(names), names.size() == 1 ? "it" : "them");
    std::fputs(warning.c_str(), stderr);
  }
}

}  // namespace einloom
