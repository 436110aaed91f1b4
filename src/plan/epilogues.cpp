#include <algorithm>

#include "plan/stages.h"

namespace einloom::plan {
namespace {

/// The elements of a row of a product or of one image of a batch. 0 for a call with no such rows.
std::int64_t row_elements(const Call& call) {
  const Shape& shape = call.results[0].shape;
  if (call.op == ir::Op::matmul) return shape.back();
  const bool makes_images = std::holds_alternative<ir::Window>(call.attributes) &&
                            call.op != ir::Op::convolution_weight_gradient;
  return makes_images ? element_count(shape) / shape[0] : 0;
}

/// Whether point i accesses an element in the same row as element i.
bool stays_in_its_row(const Access& access, const Shape& domain, std::int64_t row) {
  if (follows_points(access, domain)) return true;
  std::int64_t points = 1;
  std::int64_t lowest = access.offset;
  std::int64_t highest = access.offset;
  auto axis = std::ssize(domain) - 1;
  for (; axis >= 0 && row % (points * domain[axis]) == 0; --axis) {
    points *= domain[axis];
    (access.strides[axis] < 0 ? lowest : highest) += (domain[axis] - 1) * access.strides[axis];
  }
  if (lowest < 0 || highest >= points) return false;
  for (; axis >= 0; points *= domain[axis--]) {
    if (domain[axis] > 1 && access.strides[axis] != points) return false;
  }
  return true;
}

}  // namespace

bool can_be_epilogue(const Step& producer, const Step& step) {
  const auto* call = std::get_if<Call>(&producer.work);
  const Loop* loop = step.loop();
  if (call == nullptr || loop == nullptr) return false;
  const View& result = call->results[0];
  const std::int64_t row = row_elements(*call);
  if (row == 0 || element_count(loop->domain) != element_count(result.shape)) return false;
  // A lone row gains nothing, and a loop may load what all its points share before it starts.
  if (row == element_count(result.shape)) return false;
  bool reads_result = false;
  for (const Instruction& line : loop->body) {
    if (!line.has_access()) continue;
    if (line.writes() && std::ranges::count(call->inputs, line.access.buffer, &View::buffer) > 0)
      return false;
    if (line.access.buffer != result.buffer) continue;
    if (!stays_in_its_row(line.access, loop->domain, row)) return false;
    reads_result = true;
  }
  return reads_result;
}

void mark_epilogues(Plan& plan) {
  for (std::size_t i = 1; i < plan.steps.size(); ++i)
    plan.steps[i].is_epilogue = can_be_epilogue(plan.steps[i - 1], plan.steps[i]);
}

}  // namespace einloom::plan
