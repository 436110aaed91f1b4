// ggml-opt's four losses, and the tensors through which a program meets them.
#pragma once

#include <einloom/tensor.h>
#include <ggml-opt.h>

#include <optional>

#include "ggml_opt/tensors.h"

namespace einloom::ggml_opt {

/// What an objective makes of one batch. Only the cross-entropy has the last two.
struct Verdict {
  Tensor loss, predictions, correct;
};

class Objective {
 public:
  Objective(const ggml_opt_params& options, const ggml_tensor& outputs,
            ggml_backend_buffer_type_t memory);

  /// Each is null if this loss has none.
  ggml_tensor* labels() const { return labels_ ? labels_->get() : nullptr; }
  ggml_tensor* loss() const { return loss_.get(); }
  ggml_tensor* predictions() const { return predictions_ ? predictions_->get() : nullptr; }
  ggml_tensor* correct() const { return correct_ ? correct_->get() : nullptr; }

  /// A mean is divided by the period, so that the losses of one step add up to their mean.
  Verdict trace(Tensor outputs, Tensor labels) const;
  /// Adds the batch that has just been evaluated.
  void add_to(ggml_opt_result& result) const;

 private:
  ggml_opt_loss_type type_;
  std::int32_t period_;
  Extents extents_;
  OwnedTensor loss_;
  std::optional<OwnedTensor> labels_, predictions_, correct_;
};

}  // namespace einloom::ggml_opt
