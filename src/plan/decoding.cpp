#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/quantized.h"
#include "plan/stages.h"

namespace einloom::plan {
namespace {

/// Element i of a decoded buffer is value `offset + i` of `source`.
struct Encoding {
  std::string format;
  std::int64_t block = 1;
  BufferId source = -1;
  std::int64_t offset = 0;
  Step step;  // that decodes it
};

/// If all that `step` does is to decode an input of the graph.
std::optional<Encoding> encoding_of(const Plan& plan, const Step& step) {
  const std::vector<BufferId> reads = step.reads();
  if (reads.size() != 1 || plan.buffers[reads[0]].kind != Buffer::Kind::input) return std::nullopt;
  const Loop* loop = step.loop();
  if (loop == nullptr) {
    const auto& call = std::get<Call>(step.work);
    if (call.op != ir::Op::dequantize || call.inputs[0].offset != 0) return std::nullopt;
    const std::string& format = std::get<ir::Quantized>(call.attributes).format;
    return Encoding{format, quantized_format(format).block_values, reads[0], 0, step};
  }
  const DType dtype = plan.buffers[reads[0]].dtype;
  const std::vector<Instruction>& body = loop->body;
  if (!is_float(dtype) || dtype == DType::f32 || body.size() != 3 ||
      body[1].kind != Instruction::Kind::cast || body[1].dtype != DType::f32 ||
      body[0].access.strides != body[2].access.strides) {
    return std::nullopt;
  }
  return Encoding{std::string(name_of(dtype)), 1, reads[0], body[0].access.offset, step};
}

/// Whether `view` is made of runs of whole blocks, along one of its last `axes` axes.
bool has_whole_blocks(const View& view, std::int64_t block, int axes) {
  const auto along = std::find(view.strides.rbegin(), view.strides.rbegin() + axes, 1);
  if (along == view.strides.rbegin() + axes || view.offset % block != 0) return false;
  const auto run = view.strides.rend() - along - 1;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if ((axis == run ? view.shape[axis] : view.strides[axis]) % block != 0) return false;
  }
  return true;
}

class Decoding {
 public:
  Decoding(Plan& plan, const PlanOptions& options) : plan_(plan), options_(options) {}

  void run() {
    for (Step& step : std::exchange(plan_.steps, {})) {
      if (auto* call = std::get_if<Call>(&step.work)) serve(*call, step.origins);
      if (auto encoding = encoding_of(plan_, step)) encodings_[step.writes()[0]] = *encoding;
      plan_.steps.push_back(std::move(step));
    }
    const Usage usage(plan_);
    std::erase_if(plan_.steps, [&](const Step& step) {
      const BufferId result = step.writes()[0];
      return encodings_.contains(result) && usage.readers(result).empty() &&
             plan_.buffers[result].kind == Buffer::Kind::temporary;
    });
  }

 private:
  void serve(Call& call, const std::vector<OriginPtr>& origins) {
    const bool is_product = call.op == ir::Op::matmul || call.op == ir::Op::expert_matmul;
    if (!is_product && call.op != ir::Op::gather) return;
    View& operand = call.inputs[is_product ? 1 : 0];
    const auto found = encodings_.find(operand.buffer);
    if (found == encodings_.end()) return;
    const Encoding& encoding = found->second;
    if (options_.encoded_operands &&
        has_whole_blocks(operand, encoding.block, is_product ? 2 : 1)) {
      call.encoding = encoding.format;
      operand.buffer = encoding.source;
      operand.offset += encoding.offset;
    } else if (element_count(operand.shape) >= plan_.buffers[operand.buffer].elements) {
      operand.buffer = decode_again(encoding.step, origins);
    }
  }

  BufferId decode_again(Step step, const std::vector<OriginPtr>& origins) {
    auto* loop = std::get_if<Loop>(&step.work);
    BufferId& result = loop != nullptr ? loop->body.back().access.buffer
                                       : std::get<Call>(step.work).results[0].buffer;
    const std::int64_t elements = plan_.buffers[result].elements;
    const BufferId fresh = result = static_cast<BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({.elements = elements});
    step.origins = origins;
    plan_.steps.push_back(std::move(step));
    return fresh;
  }

  Plan& plan_;
  const PlanOptions& options_;
  std::map<BufferId, Encoding> encodings_;
};

}  // namespace

void decode_where_needed(Plan& plan, const PlanOptions& options) { Decoding(plan, options).run(); }

}  // namespace einloom::plan
