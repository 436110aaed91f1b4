#include "ggml_opt/parameters.h"

#include <algorithm>

#include "base/error.h"
#include "lift/graph.h"
#include "train/step/step_graph.h"

namespace einloom::ggml_opt {
namespace {

bool has_form_of(const Parameter& record, const ggml_tensor& tensor) {
  return record.type == tensor.type && record.extents == extents_of(tensor);
}

bool has_memory_of(const Parameter& record, const ggml_tensor& tensor) {
  return tensor.data != nullptr && record.location == location_of(tensor);
}

/// A name that ggml made up, such as "node_0", may be another graph's too.
bool has_name_of(const Parameter& record, const ggml_tensor& tensor) {
  return record.name == tensor.name && (record.tensor == &tensor || lift::has_own_name(tensor));
}

std::vector<std::byte> first_bytes_of(const ggml_tensor& tensor) {
  constexpr std::size_t most = 4096;
  std::vector<std::byte> bytes(std::min(ggml_nbytes(&tensor), most));
  get_bytes(tensor, bytes);
  return bytes;
}

/// For a parameter that is made anew for each graph. One that has no memory yet has no values
/// either, and is known by its place, as in ggml.
bool has_values_of(const Parameter& record, const ggml_tensor& tensor) {
  if (lift::has_own_name(tensor)) return false;
  if (tensor.data == nullptr) return record.location.address == 0 && record.name == tensor.name;
  return !record.first_bytes.empty() && record.first_bytes == first_bytes_of(tensor);
}

}  // namespace

void Parameter::remember_values() {
  const bool is_needed = location.address != 0 && !lift::has_own_name(*tensor);
  first_bytes = is_needed ? first_bytes_of(*tensor) : std::vector<std::byte>();
}

ggml_tensor& Parameter::slot(std::string_view kind, ggml_backend_buffer_type_t memory) {
  if (const auto found = slots.find(kind); found != slots.end()) return *found->second;
  OwnedTensor made(memory, GGML_TYPE_F32, extents, fmt::format("{} of {}", kind, name));
  return *slots.emplace(kind, std::move(made)).first->second;
}

std::vector<Parameter*> Parameters::identify(std::span<ggml_tensor* const> tensors) {
  std::vector<Parameter*> found(tensors.size());
  // Records move here as they are claimed. In a graph like the last, each is then the first left.
  std::list<Parameter> claimed;
  for (const auto matches : {has_memory_of, has_name_of, has_values_of}) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (found[i] != nullptr) continue;
      const auto record = std::ranges::find_if(records_, [&](const Parameter& each) {
        return has_form_of(each, *tensors[i]) && matches(each, *tensors[i]);
      });
      if (record == records_.end()) continue;
      found[i] = &*record;
      claimed.splice(claimed.end(), records_, record);
    }
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ggml_tensor& tensor = *tensors[i];
    if (found[i] == nullptr) {
      found[i] = &claimed.emplace_back(Parameter{tensor.type, extents_of(tensor)});
    }
    found[i]->tensor = &tensor;
    found[i]->location = location_of(tensor);
    found[i]->name = tensor.name;
  }
  records_.splice(records_.begin(), claimed);
  return found;
}

Parameter* Parameters::find(const ggml_tensor& tensor) {
  if ((tensor.flags & GGML_TENSOR_FLAG_PARAM) == 0) return nullptr;
  const auto record = std::ranges::find_if(records_, [&](const Parameter& each) {
    return has_form_of(each, tensor) && (each.tensor == &tensor || has_memory_of(each, tensor));
  });
  return record == records_.end() ? nullptr : &*record;
}

void Parameters::clear_accumulators() {
  for (const Parameter& record : records_) {
    const auto found = record.slots.find(accumulator_slot);
    if (found != record.slots.end()) found->second.clear();
  }
}

void Parameters::clear_all_slots() {
  for (const Parameter& record : records_) {
    for (const auto& [kind, slot] : record.slots) slot.clear();
  }
}

}  // namespace einloom::ggml_opt
