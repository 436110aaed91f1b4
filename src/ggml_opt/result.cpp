#include "ggml_opt/result.h"

#include <algorithm>

#include "ggml_opt/boundary.h"

using namespace einloom::ggml_opt;

ggml_opt_result_t ggml_opt_result_init() {
  return guarded([] { return new ggml_opt_result; });
}

void ggml_opt_result_free(ggml_opt_result_t result) { delete result; }

void ggml_opt_result_reset(ggml_opt_result_t result) {
  guarded([&] { required(result, "result") = {}; });
}

void ggml_opt_result_ndata(ggml_opt_result_t result, int64_t* ndata) {
  guarded([&] { required(ndata, "ndata") = required(result, "result").totals.count(); });
}

void ggml_opt_result_loss(ggml_opt_result_t result, double* loss, double* unc) {
  guarded([&] {
    required(loss, "loss") = required(result, "result").totals.loss();
    if (unc != nullptr) *unc = result->totals.loss_uncertainty();
  });
}

void ggml_opt_result_pred(ggml_opt_result_t result, int32_t* pred) {
  guarded([&] {
    if (required(result, "result").predictions.empty()) return;
    std::ranges::copy(result->predictions, &required(pred, "pred"));
  });
}

void ggml_opt_result_accuracy(ggml_opt_result_t result, double* accuracy, double* unc) {
  guarded([&] {
    required(accuracy, "accuracy") = required(result, "result").totals.accuracy();
    if (unc != nullptr) *unc = result->totals.accuracy_uncertainty();
  });
}
