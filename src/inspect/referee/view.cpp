#include "inspect/referee/view.h"

#include <algorithm>
#include <cstring>

#include "inspect/referee/vectors.h"

namespace einloom::inspect {
namespace {

bool is_integer(ggml_type type) {
  return type == GGML_TYPE_I8 || type == GGML_TYPE_I16 || type == GGML_TYPE_I32 ||
         type == GGML_TYPE_I64;
}

Index index_of(std::int64_t position, const Index& sizes) {
  Index at{};
  for (int dimension = 0; dimension < 4; position /= sizes[dimension++])
    at[dimension] = position % sizes[dimension];
  return at;
}

/// Elements may lie at any address, so they are copied out.
template <class Element>
void load(const std::byte* row, std::int64_t stride, std::span<double> values) {
  const auto at = [row](std::int64_t offset) {
    Element element;
    std::memcpy(&element, row + offset, sizeof element);
    return static_cast<double>(element);
  };
  if (stride == sizeof(Element))
    return assign_each(values, [=](std::size_t i) { return at(i * sizeof(Element)); });
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i * stride);
}

}  // namespace

std::optional<DType> storable_type(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return DType::f32;
    case GGML_TYPE_F16: return DType::f16;
    case GGML_TYPE_BF16: return DType::bf16;
    case GGML_TYPE_I32: return DType::i32;
    case GGML_TYPE_I64: return DType::i64;
    default: return std::nullopt;
  }
}

View::View(const capture::TensorRecord& tensor, std::shared_ptr<const Bytes> bytes,
           std::int64_t offset)
    : type_(find_type(tensor).value()),
      sizes_(tensor.ne),
      strides_(tensor.nb),
      bytes_(std::move(bytes)),
      offset_(offset) {}

Type View::lifted_type() const {
  return {is_integer(type_) ? DType::i32 : DType::f32, Shape(sizes_.rbegin(), sizes_.rend())};
}

View View::slice(int dimension, std::int64_t start, std::int64_t count) const {
  View part = *this;
  part.start_[dimension] += start;
  part.sizes_[dimension] = std::min(count, sizes_[dimension] - start);
  return part;
}

View View::pick(int dimension, std::vector<std::int64_t> places) const {
  View part = *this;
  part.sizes_[dimension] = std::ssize(places);
  part.picked_dimension_ = dimension;
  part.picks_ = std::make_shared<const std::vector<std::int64_t>>(std::move(places));
  return part;
}

bool View::is_dense() const {
  auto stride = static_cast<std::int64_t>(traits_of(type_).type_size);
  for (int dimension = 0; dimension < 4; stride *= sizes_[dimension++]) {
    if ((dimension == 0 || sizes_[dimension] != 1) && strides_[dimension] != stride) return false;
  }
  return traits_of(type_).blck_size == 1;
}

View View::runs(std::int64_t length, std::vector<std::int64_t> starts) const {
  View part = pick(1, std::move(starts));
  part.sizes_ = {length, part.sizes_[1], 1, 1};
  part.whole_sizes_ = sizes_;
  return part;
}

Index View::place(std::int64_t position) const {
  Index at = index_of(position, sizes_);
  for (int dimension = 0; dimension < 4; ++dimension) at[dimension] += start_[dimension];
  if (picks_) at[picked_dimension_] = (*picks_)[at[picked_dimension_]];
  return whole_sizes_ ? index_of(at[1] + at[0], *whole_sizes_) : at;
}

View View::with(std::shared_ptr<const Deviations> deviations) const {
  View uncertain = *this;
  uncertain.deviations_ = std::move(deviations);
  return uncertain;
}

Values View::deviations() const {
  Values values(elements());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = (*deviations_)[byte_offset(i) / 2];
  return values;
}

std::int64_t View::byte_offset(std::int64_t position) const {
  const Index at = place(position);
  std::int64_t offset = offset_;
  for (int dimension = 0; dimension < 4; ++dimension) offset += at[dimension] * strides_[dimension];
  return offset;
}

const std::byte* View::row_start(std::int64_t row) const {
  return bytes_->data() + byte_offset(row * sizes_[0]);
}

bool View::has_same_row(const View& other, std::int64_t row) const {
  if (type_ != other.type_ || strides_[0] != other.strides_[0]) return false;
  const std::int64_t blocks = sizes_[0] / traits_of(type_).blck_size;
  const std::size_t length = (blocks - 1) * strides_[0] + traits_of(type_).type_size;
  return std::memcmp(row_start(row), other.row_start(row), length) == 0;
}

void View::decode_row(const std::byte* row, std::span<float> scratch, double* values) const {
  const std::span<double> all(values, sizes_[0]);
  const std::int64_t stride = strides_[0];
  switch (type_) {
    case GGML_TYPE_F32: return load<float>(row, stride, all);
    case GGML_TYPE_F64: return load<double>(row, stride, all);
    case GGML_TYPE_I8: return load<std::int8_t>(row, stride, all);
    case GGML_TYPE_I16: return load<std::int16_t>(row, stride, all);
    case GGML_TYPE_I32: return load<std::int32_t>(row, stride, all);
    case GGML_TYPE_I64: return load<std::int64_t>(row, stride, all);
    default: break;
  }
  const ggml_type_traits& traits = traits_of(type_);
  const std::int64_t run = stride == traits.type_size ? sizes_[0] : traits.blck_size;
  for (std::int64_t done = 0; done < sizes_[0]; done += run, row += stride) {
    traits.to_float(row, scratch.data() + done, run);
  }
  load<float>(std::as_bytes(scratch).data(), sizeof(float), all);
}

Values View::decode() const {
  Values values(elements());
  if (values.empty()) return values;
  std::vector<float> scratch(sizes_[0]);
  for (std::int64_t row = 0; row * sizes_[0] < std::ssize(values); ++row) {
    decode_row(row_start(row), scratch, values.data() + row * sizes_[0]);
  }
  return values;
}

}  // namespace einloom::inspect
