#include "ggml_opt/program.h"

#include <cstdlib>

namespace einloom::testing {

Floats get(const ggml_tensor* tensor) {
  EXPECT_EQ(tensor->type, GGML_TYPE_F32);
  Floats values(ggml_nbytes(tensor) / sizeof(float));
  ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  return values;
}

void set(ggml_tensor* tensor, const Floats& values) {
  ASSERT_EQ(ggml_nelements(tensor), values.size());
  std::vector<std::byte> bytes(ggml_nbytes(tensor));
  if (tensor->type == GGML_TYPE_I32) {
    std::copy(values.begin(), values.end(), reinterpret_cast<std::int32_t*>(bytes.data()));
  } else if (tensor->type == GGML_TYPE_I64) {
    std::copy(values.begin(), values.end(), reinterpret_cast<std::int64_t*>(bytes.data()));
  } else {
    ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, ggml_nrows(tensor),
                        tensor->ne[0], nullptr);
  }
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

ggml_context_ptr make_context(std::size_t tensors) {
  const std::size_t bytes = tensors * ggml_tensor_overhead() + ggml_graph_overhead();
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}));
}

DatasetPtr make_dataset(const Floats& data, std::int64_t width, const Floats& labels,
                        std::int64_t label_width, std::int64_t shard) {
  DatasetPtr dataset(
      ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, width, labels.empty() ? 0 : label_width,
                            std::ssize(data) / width, shard),
      ggml_opt_dataset_free);
  set(ggml_opt_dataset_data(dataset.get()), data);
  if (!labels.empty()) set(ggml_opt_dataset_labels(dataset.get()), labels);
  return dataset;
}

ggml_opt_optimizer_params unit_steps(void*) { return {.adamw = {.alpha = 1}, .sgd = {.alpha = 1}}; }

Summary Result::summary() const {
  Summary summary{};
  ggml_opt_result_ndata(result_, &summary.count);
  ggml_opt_result_loss(result_, &summary.loss, &summary.loss_uncertainty);
  ggml_opt_result_accuracy(result_, &summary.accuracy, &summary.accuracy_uncertainty);
  return summary;
}

OptProgram::OptProgram(const std::string& lead) {
  backends_.emplace_back(ggml_backend_init_by_name(lead.c_str(), nullptr));
  if (lead != "CPU") backends_.emplace_back(ggml_backend_init_by_name("CPU", nullptr));
  std::array all = {backends_.front().get(), cpu()};
  scheduler_.reset(ggml_backend_sched_new(all.data(), nullptr, static_cast<int>(backends_.size()),
                                          GGML_DEFAULT_GRAPH_SIZE, false, true));
  options = ggml_opt_default_params(scheduler(), GGML_OPT_LOSS_TYPE_SUM);
  options.optimizer = GGML_OPT_OPTIMIZER_TYPE_SGD;
  options.get_opt_pars = unit_steps;
}

ggml_tensor* OptProgram::tensor(const Sizes& sizes, const Floats& values, ggml_type type) {
  ggml_tensor* made =
      ggml_new_tensor(lasting_.get(), type, static_cast<int>(sizes.size()), sizes.data());
  buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(lasting_.get(), backends_.front().get()));
  set(made, values.empty() ? Floats(ggml_nelements(made)) : values);
  return made;
}

ggml_tensor* OptProgram::parameter(const Sizes& sizes, const Floats& values) {
  ggml_tensor* made = tensor(sizes, values);
  ggml_set_param(made);
  return made;
}

ggml_opt_context_t OptProgram::start(ggml_tensor* inputs, ggml_tensor* outputs) {
  options.ctx_compute = outputs != nullptr ? compute() : nullptr;
  options.inputs = inputs;
  options.outputs = outputs;
  optimizer_.reset(ggml_opt_init(options));
  return optimizer_.get();
}

float OptProgram::run(bool backward, ggml_opt_result_t result) const {
  ggml_opt_alloc(optimizer_.get(), backward);
  ggml_opt_eval(optimizer_.get(), result);
  return get(ggml_opt_loss(optimizer_.get()))[0];
}

void OptProgram::allocate(ggml_context* context, ggml_tensor* inputs, ggml_tensor* outputs,
                          bool backward) const {
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, outputs);
  ggml_opt_prepare_alloc(optimizer_.get(), context, graph, inputs, outputs);
  ggml_opt_alloc(optimizer_.get(), backward);
}

Log::Log() {
  setenv("EINLOOM_OPT_LOG", "1", 1);
  ggml_log_set([](ggml_log_level, const char* line,
                  void* text) { *static_cast<std::string*>(text) += line; },
               &text_);
}

Log::~Log() {
  unsetenv("EINLOOM_OPT_LOG");
  ggml_log_set(nullptr, nullptr);
}

int Log::count(std::string_view part) const {
  int found = 0;
  for (auto at = text_.find(part); at != std::string::npos; at = text_.find(part, at + 1)) ++found;
  return found;
}

std::vector<std::string> lead_names() {
  Device::names();  // loads ggml's back ends quietly
  std::vector<std::string> names(ggml_backend_dev_count());
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] = ggml_backend_dev_name(ggml_backend_dev_get(i));
  }
  return names;
}

}  // namespace einloom::testing
