// Epochs, whole runs and their progress, written with the rest of the C API.
#include <algorithm>
#include <cstdio>
#include <memory>

#include "ggml_opt/boundary.h"
#include "ggml_opt/dataset.h"
#include "ggml_opt/result.h"

namespace einloom::ggml_opt {
namespace {

void check_multiple(std::string_view whole_name, std::int64_t whole, std::string_view part_name,
                    std::int64_t part) {
  if (part > 0 && whole % part == 0) return;
  fail("{} is {}, which is no multiple of {}, {}", whole_name, whole, part_name, part);
}

/// The training or the validation part of an epoch.
struct Part {
  bool train;
  std::int64_t first_batch, batches;
  ggml_opt_result_t result;
  ggml_opt_epoch_callback callback;
};

void run_part(ggml_opt_context_t context, ggml_opt_dataset_t dataset, const Part& part) {
  const std::int64_t started = ggml_time_us();
  for (std::int64_t i = 0; i < part.batches; ++i) {
    ggml_opt_alloc(context, part.train);
    ggml_opt_dataset_get_batch(dataset, ggml_opt_inputs(context), ggml_opt_labels(context),
                               part.first_batch + i);
    ggml_opt_eval(context, part.result);
    if (part.callback == nullptr) continue;
    part.callback(part.train, context, dataset, part.result, i + 1, part.batches, started);
  }
}

/// A closed standard error is no reason to stop training.
void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string clock_time(double microseconds) {
  const auto seconds = static_cast<std::int64_t>(microseconds / 1e6);
  return fmt::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string bar(double share) {
  constexpr int cells = 8;
  constexpr std::array eighths = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
  const auto filled = static_cast<int>(share * cells * 8);
  std::string text;
  for (int cell = 0; cell < cells; ++cell) text += eighths[std::clamp(filled - 8 * cell, 0, 8)];
  return text;
}

}  // namespace
}  // namespace einloom::ggml_opt

using namespace einloom::ggml_opt;
using einloom::fail;

void ggml_opt_epoch(ggml_opt_context_t opt_ctx, ggml_opt_dataset_t dataset,
                    ggml_opt_result_t result_train, ggml_opt_result_t result_eval,
                    int64_t idata_split, ggml_opt_epoch_callback callback_train,
                    ggml_opt_epoch_callback callback_eval) {
  guarded([&] {
    if (!ggml_opt_static_graphs(&required(opt_ctx, "opt_ctx"))) {
      fail("it needs a static graph: give ggml_opt_init a ctx_compute, inputs and outputs");
    }
    const ggml_tensor& inputs = *ggml_opt_inputs(opt_ctx);
    const ggml_tensor& data = *required(dataset, "dataset").data;
    if (inputs.ne[0] != data.ne[0] || !ggml_is_matrix(&inputs)) {
      fail("the inputs are {}, but the dataset needs a matrix with rows of {}", describe(inputs),
           data.ne[0]);
    }
    const std::int64_t size = dataset->size(), batch = inputs.ne[1];
    const std::int64_t split = idata_split < 0 ? size : idata_split;
    if (split > size) fail("idata_split is {}, but the dataset has {} datapoints", split, size);
    check_multiple("the dataset's size", size, "the inputs' batch", batch);
    check_multiple("idata_split", split, "the inputs' batch", batch);
    run_part(opt_ctx, dataset, {true, 0, split / batch, result_train, callback_train});
    run_part(opt_ctx, dataset,
             {false, split / batch, (size - split) / batch, result_eval, callback_eval});
  });
}

// The line has ggml's fields, for the scripts that read it.
void ggml_opt_epoch_callback_progress_bar(bool train, ggml_opt_context_t opt_ctx,
                                          ggml_opt_dataset_t /*dataset*/, ggml_opt_result_t result,
                                          int64_t ibatch, int64_t ibatch_max, int64_t t_start_us) {
  guarded([&] {
    const ggml_tensor* inputs = ggml_opt_inputs(opt_ctx);
    const std::int64_t batch = inputs != nullptr ? inputs->ne[1] : 1;
    const einloom::Results none;
    const einloom::Results& totals = result != nullptr ? result->totals : none;
    const double share = ibatch_max > 0 ? static_cast<double>(ibatch) / ibatch_max : 1;
    const auto elapsed = static_cast<double>(ggml_time_us() - t_start_us);
    show(fmt::format(
        "{:<7}[{}] data={:07}/{:07} loss={:.5f}±{:.5f} acc={:.2f}±{:.2f}% t={} ETA={} \r{}",
        train ? "train:" : "val:", bar(share), ibatch * batch, ibatch_max * batch, totals.loss(),
        totals.loss_uncertainty(), 100 * totals.accuracy(), 100 * totals.accuracy_uncertainty(),
        clock_time(elapsed), clock_time(share > 0 ? elapsed * (1 - share) / share : 0),
        ibatch == ibatch_max ? "\n" : ""));
  });
}

void ggml_opt_fit(ggml_backend_sched_t backend_sched, ggml_context* ctx_compute,
                  ggml_tensor* inputs, ggml_tensor* outputs, ggml_opt_dataset_t dataset,
                  ggml_opt_loss_type loss_type, ggml_opt_optimizer_type optimizer,
                  ggml_opt_get_optimizer_params get_opt_pars, int64_t nepoch,
                  int64_t nbatch_logical, float val_split, bool silent) {
  guarded([&] {
    ggml_time_init();
    const std::int64_t started = ggml_time_us();
    const std::int64_t size = required(dataset, "dataset").size();
    const std::int64_t batch = required(inputs, "inputs").ne[1];
    check_multiple("the dataset's size", size, "nbatch_logical", nbatch_logical);
    check_multiple("nbatch_logical", nbatch_logical, "the inputs' batch", batch);
    if (!(val_split >= 0 && val_split < 1)) {
      fail("val_split is {}, but must be at least 0 and below 1", val_split);
    }
    // In f32 and rounded down, so that the split falls where ggml's does.
    const std::int64_t steps = size / nbatch_logical;
    const std::int64_t split =
        nbatch_logical * static_cast<std::int64_t>((1 - val_split) * static_cast<float>(steps));

    std::int64_t epoch = 1;
    ggml_opt_params params = ggml_opt_default_params(backend_sched, loss_type);
    params.ctx_compute = ctx_compute;
    params.inputs = inputs;
    params.outputs = outputs;
    params.opt_period = static_cast<std::int32_t>(nbatch_logical / batch);
    params.get_opt_pars = get_opt_pars;
    params.get_opt_pars_ud = &epoch;
    params.optimizer = optimizer;
    const std::unique_ptr<ggml_opt_context, decltype(&ggml_opt_free)> context(ggml_opt_init(params),
                                                                              ggml_opt_free);

    // The first shuffle chooses the validation data. The order within one step does not matter.
    if (steps > 1) ggml_opt_dataset_shuffle(context.get(), dataset, -1);
    const auto progress = silent ? nullptr : ggml_opt_epoch_callback_progress_bar;
    for (; epoch <= nepoch; ++epoch) {
      if (split > nbatch_logical) ggml_opt_dataset_shuffle(context.get(), dataset, split);
      if (!silent) show(fmt::format("ggml_opt_fit: epoch {:04}/{:04}:\n", epoch, nepoch));
      ggml_opt_result training, validation;
      ggml_opt_epoch(context.get(), dataset, &training, &validation, split, progress, progress);
      if (!silent) show("\n");
    }
    if (silent) return;
    show(fmt::format("ggml_opt_fit: training took {}\n", clock_time(ggml_time_us() - started)));
  });
}
