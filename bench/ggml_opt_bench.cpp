// ggml-opt-bench: the time of an AdamW step through ggml-opt.h, as einloom-bench's JSON line. It is
// linked with ggml alone. Preloading libeinloom-ggml-opt.so times the drop-in.
#include <fmt/format.h>
#include <ggml-opt.h>

#include <CLI/CLI.hpp>
#include <bit>
#include <nlohmann/json.hpp>

#include "ggml_workloads.h"
#include "hashed_data.h"
#include "step_timing.h"

namespace {

struct Options {
  std::string workload;
  int threads = 2;
  double seconds = 3;
  bool blas = false;
};

ggml_backend_ptr start_backend(const char* name, int threads) {
  ggml_backend_dev_t device = ggml_backend_dev_by_name(name);
  if (device == nullptr) throw CLI::ValidationError(fmt::format("this ggml has no {}", name));
  ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  void* set_threads = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device),
                                                        "ggml_backend_set_n_threads");
  reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(backend.get(), threads);
  return backend;
}

struct Batch {
  std::vector<std::uint32_t> inputs;  // tokens, or the bits of floats
  std::vector<std::int64_t> ones;     // their places in the one-hot labels
};

Batch make_batch(const bench::GgmlWorkload& workload, std::uint32_t index) {
  const std::int64_t classes = workload.logits->ne[0];
  const std::uint32_t seed = bench::input_seed + index;
  Batch batch;
  for (std::int64_t i = 0, count = ggml_nelements(workload.inputs); i < count; ++i) {
    batch.inputs.push_back(workload.inputs->type == GGML_TYPE_I32
                               ? bench::hash(i, seed) % classes
                               : std::bit_cast<std::uint32_t>(bench::hashed_uniform(i, seed)));
  }
  for (std::int64_t row = 0; row < workload.logits->ne[1]; ++row) {
    batch.ones.push_back(row * classes + bench::hash(row, bench::label_seed + index) % classes);
  }
  return batch;
}

/// ggml 0.12.0 lets RMS_NORM_BACK overwrite a gradient that it has yet to read, unless that is
/// marked as an output. The drop-in adds no such nodes.
void protect_norm_gradients(ggml_context* context) {
  for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor != nullptr;
       tensor = ggml_get_next_tensor(context, tensor)) {
    if (tensor->op == GGML_OP_RMS_NORM_BACK) ggml_set_output(tensor->src[0]);
  }
}

double step(ggml_opt_context_t optimizer, const Batch& batch) {
  ggml_opt_alloc(optimizer, /*backward=*/true);
  ggml_tensor* inputs = ggml_opt_inputs(optimizer);
  ggml_backend_tensor_set(inputs, batch.inputs.data(), 0, ggml_nbytes(inputs));
  float* labels = ggml_get_data_f32(ggml_set_zero(ggml_opt_labels(optimizer)));
  for (const std::int64_t place : batch.ones) labels[place] = 1;
  ggml_opt_eval(optimizer, nullptr);
  return *ggml_get_data_f32(ggml_opt_loss(optimizer));
}

void run(const Options& options) {
  ggml_backend_load_all();
  const ggml_backend_ptr blas = options.blas ? start_backend("BLAS", options.threads) : nullptr;
  const ggml_backend_ptr cpu = start_backend("CPU", options.threads);
  std::vector backends = {blas.get(), cpu.get()};
  std::erase(backends, nullptr);
  const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(
      backends.data(), nullptr, std::ssize(backends), GGML_DEFAULT_GRAPH_SIZE, false, true));

  const bench::GgmlWorkload workload = bench::make_ggml_workload(options.workload);
  std::vector<Batch> batches(bench::batch_count);
  for (std::uint32_t i = 0; i < bench::batch_count; ++i) batches[i] = make_batch(workload, i);
  ggml_opt_optimizer_params rates = ggml_opt_get_default_optimizer_params(nullptr);
  rates.adamw.wd = 0.01F;
  ggml_opt_params params =
      ggml_opt_default_params(scheduler.get(), GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
  params.ctx_compute = workload.compute.get();
  params.inputs = workload.inputs;
  params.outputs = workload.logits;
  params.get_opt_pars = ggml_opt_get_constant_optimizer_params;
  params.get_opt_pars_ud = &rates;
  ggml_opt_context_t optimizer = ggml_opt_init(params);
  protect_norm_gradients(params.ctx_compute);

  nlohmann::ordered_json line = {{"workload", options.workload}, {"impl", "ggml-opt"},
                                 {"version", ggml_version()},    {"blas", options.blas},
                                 {"threads", options.threads},   {"params", workload.parameters}};
  std::size_t steps = 0;
  bench::time_steps([&] { return step(optimizer, batches[steps++ % batches.size()]); },
                    options.seconds, line);
  ggml_opt_free(optimizer);
  fmt::println("{}", line.dump());
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Times a training step of a plain ggml graph through ggml-opt.h.", "ggml-opt-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("workload", options.workload)
      ->required()
      ->check(CLI::IsMember({"mlp-tiny", "mlp", "cnn", "gpt"}));
  app.add_option("--threads", options.threads)->check(CLI::Range(1, GGML_MAX_N_THREADS));
  app.add_option("--seconds", options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_flag("--blas", options.blas, "Put the BLAS back end before the CPU");
  try {
    app.parse(argc, argv);
    run(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
}
