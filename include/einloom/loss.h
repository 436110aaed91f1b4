// What a `Trainer` minimizes.
#pragma once

#include <einloom/tensor.h>

#pragma GCC visibility push(default)
namespace einloom {

/// The loss of one batch, and how it combines with those of other batches.
struct Loss {
  /// How the losses of several batches combine.
  enum class Reduction { mean, sum };

  /// A scalar that is a mean over the examples of the batch.
  Loss(Tensor mean, Here here = Here::current());

  /// The f32 scalar to minimize.
  Tensor value;
  /// Whether `value` is a mean or a sum.
  Reduction reduction = Reduction::mean;
  /// A scalar: how many terms, such as unmasked tokens, the batch has. By default, one for each
  /// example.
  Tensor terms;
  /// Optional, a scalar: how many of the terms were predicted correctly.
  Tensor correct;
  /// Optional: what `Results::predictions` gives.
  Tensor predictions;
};

/// The sum of all elements of `losses`.
Loss sum_loss(Tensor losses, Here here = Here::current());

/// The mean of the elements of `losses`. A mask broadcasts to them: elements where it is false or
/// 0 do not count, and a float mask weighs them.
Loss mean_loss(Tensor losses, Tensor mask = {}, Here here = Here::current());

/// The mean of `(outputs - targets)^2`, for two tensors of one shape. It predicts `outputs`.
Loss squared_error_loss(Tensor outputs, Tensor targets, Here here = Here::current());

/// The mean of `cross_entropy` over the rows of `logits[... classes]`, with a mask as in
/// `mean_loss`. It predicts each row's largest logit, and so has an accuracy.
Loss cross_entropy_loss(Tensor logits, Tensor labels, Tensor mask = {},
                        Here here = Here::current());

/// Options of `linear_cross_entropy_loss`.
struct LinearLossOptions {
  /// No more logits exist at once than so many rows have. By default, 128, or more if there are few
  /// classes.
  OptionalWholeNumber chunk;
};

/// `cross_entropy_loss(linear(hidden, weight), labels, mask)` for `hidden[... width]` and
/// `weight[classes width]`, without ever holding the logits of all rows.
Loss linear_cross_entropy_loss(Tensor hidden, Tensor weight, Tensor labels, Tensor mask = {},
                               const LinearLossOptions& options = {}, Here here = Here::current());

}  // namespace einloom
#pragma GCC visibility pop
