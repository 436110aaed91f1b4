// The chunked loss of a last layer whose product is not yet the logits.
#pragma once

#include <einloom/loss.h>

#include <functional>
#include <span>

namespace einloom {

/// What caps, scales or biases the product, each row on its own.
struct LogitTail {
  /// Of `product[rows classes]`. It must read no weights but those that it is given, which stand
  /// for `weights`. Empty if the product is the logits.
  std::function<Tensor(Tensor product, std::span<const Tensor> weights)> apply;
  std::vector<Tensor> weights;

  Tensor operator()(Tensor product) const { return apply ? apply(product, weights) : product; }
};

/// `linear_cross_entropy_loss` with a tail.
Loss loss_behind_tail(Tensor hidden, Tensor weight, const LogitTail& tail, Tensor labels,
                      Tensor mask, const LinearLossOptions& options = {},
                      Here here = Here::current());

}  // namespace einloom
