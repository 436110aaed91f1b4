#include "ggml_opt/objective.h"

#include "base/error.h"
#include "ggml_opt/result.h"
#include "runtime/store.h"

namespace einloom::ggml_opt {
namespace {

constexpr Extents scalar = {1, 1, 1, 1};

/// Of equal values the last wins, as on ggml's CPU.
Tensor largest_in_rows(const Tensor& rows) { return (rows.size(1) - 1) - argmax(flip(rows, 1), 1); }

}  // namespace

Objective::Objective(const ggml_opt_params& options, const ggml_tensor& outputs,
                     ggml_backend_buffer_type_t memory)
    : type_(options.loss_type),
      period_(options.opt_period),
      extents_(extents_of(outputs)),
      loss_(memory, GGML_TYPE_F32, scalar, "loss") {
  if (ggml_is_empty(&outputs)) fail("the outputs, {}, have no elements", describe(outputs));
  if (type_ == GGML_OPT_LOSS_TYPE_MEAN || type_ == GGML_OPT_LOSS_TYPE_SUM) return;
  labels_.emplace(memory, GGML_TYPE_F32, extents_, "labels");
  if (type_ != GGML_OPT_LOSS_TYPE_CROSS_ENTROPY) return;
  predictions_.emplace(memory, GGML_TYPE_I32, Extents{ggml_nrows(&outputs), 1, 1, 1}, "pred");
  correct_.emplace(memory, GGML_TYPE_I64, scalar, "ncorrect");
}

Verdict Objective::trace(Tensor outputs, Tensor labels) const {
  outputs = reshape(outputs.as(DType::f32), {-1, extents_[0]});
  if (labels.defined()) labels = reshape(labels, outputs.shape());
  const double per_row = 1 / (static_cast<double>(period_) * static_cast<double>(outputs.size(0)));
  const double per_element = per_row / static_cast<double>(outputs.size(1));
  switch (type_) {
    case GGML_OPT_LOSS_TYPE_SUM: return {sum(outputs)};
    case GGML_OPT_LOSS_TYPE_MEAN: return {sum(outputs) * per_element};
    case GGML_OPT_LOSS_TYPE_MEAN_SQUARED_ERROR:
      return {sum(pow(outputs - labels, 2)) * per_element};
    case GGML_OPT_LOSS_TYPE_CROSS_ENTROPY: break;
  }
  // A class that is masked by -infinity costs nothing unless it has a label.
  const Tensor terms = where(labels == 0, 0, labels * log_softmax(outputs));
  const Tensor predictions = largest_in_rows(outputs);
  return {sum(terms) * -per_row, predictions,
          sum((predictions == largest_in_rows(labels)).as(DType::i32))};
}

void Objective::add_to(ggml_opt_result& result) const {
  const bool is_sum = type_ == GGML_OPT_LOSS_TYPE_SUM;
  const std::int64_t examples = predictions_ ? predictions()->ne[0] : extents_[1];
  const double weight = is_sum ? 1 : static_cast<double>(examples);
  const float loss = get_scalar<float>(*loss_) * static_cast<float>(is_sum ? 1 : period_);
  detail::Tally tally{.is_sum = is_sum,
                      .examples = examples,
                      .batches = 1,
                      .weight = weight,
                      .total = weight * loss};
  if (predictions_) {
    tally.judged = static_cast<double>(examples);
    tally.correct = static_cast<double>(get_scalar<std::int64_t>(**correct_));
    result.predictions.resize(result.predictions.size() + examples);
    get_bytes(**predictions_, std::as_writable_bytes(std::span(result.predictions).last(examples)));
  }
  result.totals += Access::results(tally);
}

}  // namespace einloom::ggml_opt
