#include <einloom/trace.h>

#include <cmath>
#include <numbers>

#include "base/dtype.h"
#include "ir/text.h"
#include "ops/adapters.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

Tensor declare(const Call& call, ir::Role role, const std::string& name, const Type& type,
               Init init) {
  if (name.empty() || name.back() == '.') call.fail("the name is empty");
  check_tensor_type(call, type.dtype);
  return call.builder().declare(role, name, type, init);
}

}  // namespace

Group::Group(std::shared_ptr<Builder> builder, std::string name) : builder_(std::move(builder)) {
  builder_->open_group(std::move(name));
}

Group::~Group() { builder_->close_group(); }

Tensor Trace::weight(std::string_view name, const Shape& shape, Init init, Here here) {
  return weight(name, init, here)(shape);
}

TensorFactory Trace::weight(std::string_view name, Init init, Here here) {
  return [builder = builder_, name = builder_->qualified(name), init, here](const Shape& shape) {
    const Call call(*builder, "weight", here, name, shape, init);
    const Tensor weight = declare(call, ir::Role::weight, name, {DType::f32, shape}, init);
    return builder->adapters() != nullptr ? builder->adapters()->adapt(name, weight) : weight;
  };
}

Tensor Trace::state(std::string_view name, const Shape& shape, DType dtype, Init init, Here here) {
  const std::string full_name = builder_->qualified(name);
  const Call call(*builder_, "state", here, full_name, shape, dtype, init);
  return declare(call, ir::Role::state, full_name, {dtype, shape}, init);
}

void Trace::update(Tensor current, Tensor next, Here here) {
  const Call call(*builder_, "update", here);
  builder_->update(current, next);
}

Tensor Trace::constant(const Array& values, Here here) {
  const Call call(*builder_, "constant", here, values);
  auto array = std::make_shared<const Array>(values.as(tensor_type(values.dtype())));
  return builder_->add(ir::Op::constant, {}, ir::Constant{std::move(array)});
}

Tensor Trace::full(const Shape& shape, double value, DType dtype, Here here) {
  const Call call(*builder_, "full", here, shape, value, dtype);
  check_tensor_type(call, dtype);
  if (is_float(dtype) && overflows(value, DType::f32))
    call.fail("{} does not fit {}. For a mask, use -INFINITY", value, name_of(dtype));
  return literal(*builder_, value, {dtype, shape});
}

Tensor Trace::arange(WholeNumber count, Here here) { return arange(0, count, 1, here); }

Tensor Trace::arange(WholeNumber start, WholeNumber stop, WholeNumber step, Here here) {
  const Call call(*builder_, "arange", here, start, stop, step);
  if (step == 0) call.fail("the step is 0");
  for (std::int64_t given : {start, stop, step}) {
    if (given != static_cast<std::int32_t>(given)) call.fail("{} does not fit i32", given);
  }
  const std::int64_t distance = step > 0 ? stop - start : start - stop;
  const std::int64_t count = divide_up(std::max<std::int64_t>(distance, 0), std::abs(step));
  Tensor values = builder_->add(ir::Op::iota, {}, Type{DType::i32, {count}});
  if (step != 1) values = values * static_cast<std::int64_t>(step);
  return start == 0 ? values : values + static_cast<std::int64_t>(start);
}

Tensor Trace::uniform(const Shape& shape, Here here) {
  const Call call(*builder_, "uniform", here, shape);
  return builder_->random_uniform(shape);
}

Tensor Trace::normal(const Shape& shape, Here here) {
  const Call call(*builder_, "normal", here, shape);
  // Box and Muller's transform. Two statements, so that the streams are drawn in a fixed order.
  Tensor radius = sqrt(-2 * log1p(-uniform(shape)));
  return radius * cos(2 * std::numbers::pi * uniform(shape));
}

Group Trace::group(std::string_view name) { return {builder_, std::string(name)}; }

Group Trace::group(std::string_view name, WholeNumber index) {
  return {builder_, fmt::format("{}.{}", name, index)};
}

bool Trace::training() const { return builder_->training(); }

std::string Trace::text() const { return ir::to_text(builder_->graph()); }

}  // namespace einloom
