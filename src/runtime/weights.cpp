// The public handles to a target and to a store.
#include <einloom/weights.h>

#include "base/array.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/quantized.h"
#include "runtime/mapped_weights.h"
#include "runtime/store.h"
#include "runtime/unused_tensors.h"

namespace einloom {

std::string Device::name() const { return target_->name(); }

std::string Device::description() const { return target_->description(); }

std::size_t Device::memory() const { return target_->memory(); }

std::size_t Device::peak_memory() const { return target_->peak_memory(); }

void Device::record_next(const std::string& path) const { target_->record_next(path); }

Weights::Weights(const Device& device, const WeightsOptions& options)
    : store_(new Store(Access::target(device), options.seed), [](const Store* store) {
        warn_of_unused(*store);
        delete store;
      }) {}

Device Weights::device() const { return Access::device(store_->target()); }

std::vector<std::string> Weights::names() const {
  std::vector<std::string> names;
  names.reserve(store_->entries().size());
  for (const auto& [name, entry] : store_->entries()) names.push_back(name);
  return names;
}

bool Weights::contains(std::string_view name) const { return store_->find(name) != nullptr; }

std::vector<std::string> Weights::unused() const { return unused_names(*store_); }

Array Weights::get(std::string_view name) const {
  const Store::Entry* entry = store_->find(name);
  if (entry == nullptr) {
    fail(
        "Weights::get: there is no {:?} among the {} tensors. A weight exists once it was set or "
        "loaded, or a program that uses it has run",
        name, store_->entries().size());
  }
  Array contents;
  read_unchanged(*entry->buffer, [&] { contents = entry->buffer->to_array(); });
  const std::optional<ir::Quantized>& quantized = entry->stored.quantized;
  if (!quantized) return contents;
  Array values(DType::f32, quantized->shape);
  quantized_format(quantized->format)
      .decode(contents.bytes().data(), values.data<float>().data(), values.size());
  return values;
}

void Weights::set(std::string_view name, const Array& values) {
  const Store::Entry* entry = store_->find(name);
  if (entry == nullptr) {
    if (name.empty()) fail("Weights::set: the name is empty");
    const Array stored = values.as(tensor_type(values.dtype()));
    store_->create(std::string(name), {type_of(stored)}, stored.bytes());
    return;
  }
  const Type& type = entry->stored.type;
  if (entry->stored.quantized)
    fail("Weights::set: {:?} is quantized, and cannot be overwritten", name);
  if (type.shape != values.shape()) {
    fail("Weights::set: {:?} is {}, but the values are {}", name, to_text(type),
         to_text(type_of(values)));
  }
  const Array converted =
      converted_within_range(values, type.dtype, fmt::format("Weights::set: {:?}", name));
  entry->buffer->claim();
  entry->buffer->write(converted.bytes());
  store_->at(std::string(name)).overwritten_by(Store::Source::set);
}

}  // namespace einloom
