#include "train/step/weight_slots.h"

#include "train/step/slots.h"

namespace einloom::detail {

Tensor& WeightSlots::get(std::string_view kind, const Shape& shape) {
  const std::string name = slot_name(kind, weight_);
  const Call call(builder_, "optimizer", Here::current(), name, shape);
  const Tensor current = builder_.declare(ir::Role::state, name, {DType::f32, shape}, init::zeros);
  return slots_.try_emplace(std::string(kind), Slot{current, current}).first->second.next;
}

}  // namespace einloom::detail
