#include "runtime/missing_state.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/adapters.h"

namespace einloom {
namespace {

/// The tensors of the file that nothing asks for.
using Unused = std::vector<std::pair<std::string, Type>>;

void check_state(const Store& store, const CompleteFile& file, const std::string& name,
                 const Type& type, const Unused& unused) {
  if (file.may_lack(name)) return;
  const std::string& path = file.path;
  constexpr std::string_view remedy =
      "If it should start from its initial value, name it in LoadOptions::allow_missing";
  for (const auto& [other, other_type] : unused) {
    if (other_type.shape != type.shape || is_float(other_type.dtype) != is_float(type.dtype))
      continue;
    fail("{}: it has no state {:?}, but an unused tensor of that shape, {:?}. Check the name. {}",
         path, name, other, remedy);
  }
  if (!store.is_updated(name))
    fail("{}: it has no state {:?}, and the function never updates it. {}", path, name, remedy);
}

}  // namespace

void check_new_states(Store& store, const ir::Graph& traced) {
  for (const ir::Update& update : traced.updates)
    store.note_update(traced.inputs[update.input].name);
  const auto is_new = [&](const ir::Input& input) {
    return input.role == ir::Role::state && store.find(input.name) == nullptr;
  };
  if (store.complete_file().path.empty() || std::ranges::none_of(traced.inputs, is_new)) return;

  std::set<std::string_view> asked_for;
  for (const ir::Input& input : traced.inputs) asked_for.insert(input.name);
  Unused unused;
  for (const auto& [name, entry] : store.entries()) {
    if (entry.source != Store::Source::file || entry.used_as_weight || entry.used_as_state ||
        asked_for.contains(name) || is_adapter_name(name))
      continue;
    unused.emplace_back(name, entry.stored.value_type());
  }
  for (const ir::Input& input : traced.inputs) {
    if (is_new(input)) check_state(store, store.complete_file(), input.name, input.type, unused);
  }
}

void check_existing_states(const Store& store, const CompleteFile& file,
                           std::span<const FileTensor> tensors) {
  std::set<std::string_view> in_file;
  Unused unused;
  for (const FileTensor& tensor : tensors) {
    const std::string& name = tensor.info.name;
    in_file.insert(name);
    const Store::Entry* entry = store.find(name);
    const bool used = entry != nullptr && (entry->used_as_weight || entry->used_as_state);
    if (!used && !is_adapter_name(name)) unused.emplace_back(name, tensor.info.type);
  }
  for (const auto& [name, entry] : store.entries()) {
    if (entry.used_as_state && entry.source == Store::Source::init && !in_file.contains(name))
      check_state(store, file, name, entry.stored.type, unused);
  }
}

}  // namespace einloom
