// The C functions that start, ask and run an optimizer.
#include "ggml_opt/boundary.h"
#include "ggml_opt/context.h"

using namespace einloom::ggml_opt;

namespace {

using ObjectiveTensor = ggml_tensor* (Objective::*)() const;

ggml_tensor* tensor_of(ggml_opt_context_t opt_ctx, ObjectiveTensor which) {
  const Objective* objective = required(opt_ctx, "opt_ctx").objective();
  return objective != nullptr ? (objective->*which)() : nullptr;
}

}  // namespace

ggml_opt_optimizer_params ggml_opt_get_default_optimizer_params(void* /*userdata*/) {
  return {.adamw = {.alpha = 1e-3F, .beta1 = 0.9F, .beta2 = 0.999F, .eps = 1e-8F, .wd = 0},
          .sgd = {.alpha = 1e-3F, .wd = 0}};
}

ggml_opt_optimizer_params ggml_opt_get_constant_optimizer_params(void* userdata) {
  return guarded(
      [&] { return required(static_cast<ggml_opt_optimizer_params*>(userdata), "userdata"); });
}

ggml_opt_params ggml_opt_default_params(ggml_backend_sched_t backend_sched,
                                        ggml_opt_loss_type loss_type) {
  return {.backend_sched = backend_sched,
          .loss_type = loss_type,
          .build_type = GGML_OPT_BUILD_TYPE_OPT,
          .opt_period = 1,
          .get_opt_pars = ggml_opt_get_default_optimizer_params,
          .optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW};
}

const char* ggml_opt_optimizer_name(ggml_opt_optimizer_type optimizer) {
  if (optimizer == GGML_OPT_OPTIMIZER_TYPE_ADAMW) return "adamw";
  return optimizer == GGML_OPT_OPTIMIZER_TYPE_SGD ? "sgd" : "undefined";
}

ggml_opt_context_t ggml_opt_init(ggml_opt_params params) {
  return guarded([&] { return new ggml_opt_context(params); });
}

void ggml_opt_free(ggml_opt_context_t opt_ctx) { delete opt_ctx; }

void ggml_opt_reset(ggml_opt_context_t opt_ctx, bool optimizer) {
  guarded([&] { required(opt_ctx, "opt_ctx").reset(optimizer); });
}

bool ggml_opt_static_graphs(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return required(opt_ctx, "opt_ctx").shared().is_static(); });
}

ggml_opt_optimizer_type ggml_opt_context_optimizer_type(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return required(opt_ctx, "opt_ctx").shared().options.optimizer; });
}

ggml_tensor* ggml_opt_inputs(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return required(opt_ctx, "opt_ctx").inputs(); });
}

ggml_tensor* ggml_opt_outputs(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return required(opt_ctx, "opt_ctx").outputs(); });
}

ggml_tensor* ggml_opt_labels(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return tensor_of(opt_ctx, &Objective::labels); });
}

ggml_tensor* ggml_opt_loss(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return tensor_of(opt_ctx, &Objective::loss); });
}

ggml_tensor* ggml_opt_pred(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return tensor_of(opt_ctx, &Objective::predictions); });
}

ggml_tensor* ggml_opt_ncorrect(ggml_opt_context_t opt_ctx) {
  return guarded([&] { return tensor_of(opt_ctx, &Objective::correct); });
}

ggml_tensor* ggml_opt_grad_acc(ggml_opt_context_t opt_ctx, ggml_tensor* node) {
  return guarded([&] { return required(opt_ctx, "opt_ctx").accumulator(required(node, "node")); });
}

void ggml_opt_prepare_alloc(ggml_opt_context_t opt_ctx, ggml_context* /*ctx_compute*/,
                            ggml_cgraph* gf, ggml_tensor* inputs, ggml_tensor* outputs) {
  guarded([&] {
    required(opt_ctx, "opt_ctx").prepare(required(gf, "gf"), inputs, required(outputs, "outputs"));
  });
}

void ggml_opt_alloc(ggml_opt_context_t opt_ctx, bool backward) {
  guarded([&] { required(opt_ctx, "opt_ctx").allocate(backward); });
}

void ggml_opt_eval(ggml_opt_context_t opt_ctx, ggml_opt_result_t result) {
  guarded([&] { required(opt_ctx, "opt_ctx").evaluate(result); });
}
