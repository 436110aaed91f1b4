#include <einloom/layers.h>
#include <einloom/loss.h>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

/// How much each element of a tensor of this shape counts, as in `cross_entropy`.
Tensor weights_of(const Tensor& mask, const Shape& shape) {
  return expand((is_float(mask.dtype()) ? mask : mask != 0).as(DType::f32), shape);
}

/// The mean of `weighted` losses, which have been multiplied by their `weights` if there are any.
Loss mean_of_weighted(const Tensor& weighted, const Tensor& weights) {
  Tensor total = sum(weighted.as(DType::f32));
  const auto elements = static_cast<double>(type_of(weighted).elements());
  Tensor terms = weights.defined() ? sum(weights) : full_like(total, elements);
  // A batch in which all is masked has loss 0 and no gradient.
  Loss loss = weights.defined() ? total / where(terms == 0, 1, terms)
                                : total / (elements == 0 ? 1 : elements);
  loss.terms = terms;
  return loss;
}

}  // namespace

Loss::Loss(Tensor mean, Here here) {
  // `Traced` converts what a loss function returns, so the user's line is where `mean` was made.
  Builder& builder = Builder::of(mean);
  const OriginScope scope(builder, builder.graph().producer(builder.value(mean)).origin);
  const Call call(mean, "loss", here);
  if (!is_float(mean.dtype()) || type_of(mean).elements() != 1) {
    call.fail("a loss is one float, not {}; reduce it with mean, mean_loss or sum_loss",
              to_text(mean));
  }
  value = reshape(mean.as(DType::f32), {});
}

Loss sum_loss(Tensor losses, Here here) {
  const Call call(losses, "sum_loss", here);
  Loss loss = sum(losses.as(DType::f32));
  loss.reduction = Loss::Reduction::sum;
  return loss;
}

Loss mean_loss(Tensor losses, Tensor mask, Here here) {
  const Call call(losses, "mean_loss", here, mask);
  if (!mask.defined()) return mean_of_weighted(losses, {});
  Tensor weights = weights_of(mask, losses.shape());
  return mean_of_weighted(where(weights != 0, losses, 0) * weights, weights);
}

Loss squared_error_loss(Tensor outputs, Tensor targets, Here here) {
  const Call call(outputs, "squared_error_loss", here, targets);
  call.check(targets);
  if (outputs.shape() != targets.shape()) {
    call.fail("the outputs are {} but the targets are {}; reshape one to match the other",
              to_text(outputs), to_text(targets));
  }
  Tensor error = outputs.as(DType::f32) - targets.as(DType::f32);
  Loss loss = mean_of_weighted(error * error, {});
  loss.predictions = outputs;
  return loss;
}

Loss cross_entropy_loss(Tensor logits, Tensor labels, Tensor mask, Here here) {
  const Call call(logits, "cross_entropy_loss", here, labels, mask);
  Tensor losses = cross_entropy(logits, labels, mask);
  Tensor weights = mask.defined() ? weights_of(mask, labels.shape()) : Tensor{};
  Loss loss = mean_of_weighted(losses, weights);
  loss.predictions = argmax(logits, -1);
  Tensor hits = (loss.predictions == labels).as(DType::f32);
  loss.correct = sum(mask.defined() ? hits * weights : hits);
  return loss;
}

}  // namespace einloom
