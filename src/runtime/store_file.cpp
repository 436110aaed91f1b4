#include "runtime/store_file.h"

#include <algorithm>
#include <cmath>

#include "base/array.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/quantized.h"
#include "runtime/mapped_weights.h"
#include "storage/checksum.h"

namespace einloom {
namespace {

TensorInfo info_of(const std::string& name, const Stored& stored) {
  if (!stored.quantized) return {name, stored.type};
  return {name, {DType::f32, stored.quantized->shape}, stored.quantized->format};
}

Stored stored_as(const TensorInfo& info) {
  if (info.quantized.empty()) return {info.type};
  const QuantizedFormat format = quantized_format(info.quantized);
  Shape rows = info.type.shape;
  rows.back() = rows.back() / format.block_values * static_cast<std::int64_t>(format.block_bytes);
  return {{DType::u8, rows}, ir::Quantized{info.quantized, info.type.shape}};
}

/// As "f16[4 32]" or "q8_0[4 32]".
std::string type_text(const TensorInfo& info) {
  return info.quantized.empty() ? to_text(info.type) : info.quantized + to_text(info.type.shape);
}

Shape without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](std::int64_t size) { return size != 1; }), shape.end()};
}

bool all_finite(std::span<const std::byte> bytes, DType dtype) {
  const auto count = static_cast<std::int64_t>(bytes.size() / size_of(dtype));
  if (dtype == DType::f32) {
    const std::span values(reinterpret_cast<const float*>(bytes.data()), count);
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  }
  for (std::int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(load_element(bytes.data(), i, dtype))) return false;
  }
  return true;
}

}  // namespace

TensorSource source_of(const std::string& name, const Store::Entry& entry, bool must_be_finite,
                       const std::string& path) {
  return {info_of(name, entry.stored), [=, &entry](std::span<std::byte> bytes) {
            read_unchanged(*entry.buffer, [&] { entry.buffer->read(bytes); });
            if (!must_be_finite || all_finite(bytes, entry.stored.type.dtype)) return;
            fail(
                "{}: not written, since {:?} holds NaN or infinity; an earlier file there stays. "
                "Lower the learning rate",
                path, name);
          }};
}

std::optional<TensorSource> source_before_inference(const std::string& name,
                                                    const Store::Entry& entry, bool must_be_finite,
                                                    const std::string& path) {
  if (!entry.before_inference) return source_of(name, entry, must_be_finite, path);
  const Store::BeforeInference& before = *entry.before_inference;
  if (before.was_initial) return std::nullopt;
  return TensorSource{info_of(name, entry.stored), [&before](std::span<std::byte> bytes) {
                        std::fill(std::ranges::copy(before.bytes, bytes.begin()).out, bytes.end(),
                                  std::byte{});
                      }};
}

std::string fingerprint_of(const Store::Entry& entry) {
  const TensorInfo info = info_of("", entry.stored);
  const std::span bytes = entry.buffer->in_host_memory();
  if (bytes.empty()) return fingerprint_of(FileTensor{info, entry.buffer->to_array().bytes()});
  std::string fingerprint;
  read_unchanged(*entry.buffer, [&] { fingerprint = fingerprint_of(FileTensor{info, bytes}); });
  return fingerprint;
}

std::string fingerprint_of(const FileTensor& tensor) {
  Checksum checksum;
  checksum.add(tensor.bytes);
  return fmt::format("{} {:08x}", type_text(tensor.info), checksum.value());
}

StagedLoad::StagedLoad(Store& store, const TensorFile& file, std::span<const FileTensor> tensors,
                       OtherType other_type, Memory memory, std::span<const RenameRule> renames)
    : store_(store),
      tensors_(tensors),
      adapter_notes_(file, renames),
      created_(store.target(), store.seed()) {
  for (const FileTensor& tensor : tensors) {
    const TensorInfo& theirs = tensor.info;
    const Store::Entry* entry = store.find(theirs.name);
    if (entry == nullptr) continue;
    const TensorInfo ours = info_of(theirs.name, entry->stored);
    const bool same_shape = file.foreign() ? without_leading_ones(ours.type.shape) ==
                                                 without_leading_ones(theirs.type.shape)
                                           : ours.type.shape == theirs.type.shape;
    const bool same_type =
        ours.type.dtype == theirs.type.dtype && ours.quantized == theirs.quantized;
    const bool convertible = other_type == OtherType::convert && ours.quantized.empty() &&
                             is_float(ours.type.dtype) && is_float(theirs.type.dtype);
    if (!same_shape || !(same_type || convertible)) {
      fail("{}: it is for another model: {:?} is {} in the file, but {} here", file.path(),
           theirs.name, type_text(theirs), type_text(ours));
    }
    if (!same_type) {
      converted_.push_back(converted_within_range(
          values_of(tensor), ours.type.dtype, fmt::format("{}: {:?}", file.path(), theirs.name)));
    }
    entry->buffer->claim();
    overwrites_.push_back(
        {entry->buffer.get(), same_type ? tensor.bytes : converted_.back().bytes()});
  }
  for (const FileTensor& tensor : tensors) {
    if (store.find(tensor.info.name) != nullptr) continue;
    if (memory == Memory::file && borrow(file, tensor)) continue;
    try {
      created_.create(tensor.info.name, stored_as(tensor.info), tensor.bytes);
    } catch (const Error& error) {
      fail("{}: the tensor {:?}: {}", file.path(), tensor.info.name, error.what());
    }
  }
  if (file.mapping()) file.mapping()->require_unchanged();
}

bool StagedLoad::borrow(const TensorFile& file, const FileTensor& tensor) {
  constexpr std::size_t smallest_worth_mapping = 16 << 10;
  if (!tensor.mapped || tensor.bytes.size() < smallest_worth_mapping) return false;
  const Stored stored = stored_as(tensor.info);
  std::unique_ptr<Buffer> buffer = store_.target()->borrow(
      stored, {const_cast<std::byte*>(tensor.bytes.data()), tensor.bytes.size()});
  if (!buffer) return false;
  buffer->set_lender(file.mapping(), tensor.bytes);
  created_.insert(tensor.info.name, stored, std::move(buffer));
  return true;
}

void StagedLoad::commit() {
  for (const Overwrite& overwrite : overwrites_) overwrite.buffer->write(overwrite.bytes);
  store_.take_entries(created_);
  for (const FileTensor& tensor : tensors_) {
    Store::Entry& entry = store_.at(tensor.info.name);
    entry.overwritten_by(Store::Source::file);
    entry.needs_base = false;
    adapter_notes_.apply(store_, tensor.info.name);
  }
}

}  // namespace einloom
