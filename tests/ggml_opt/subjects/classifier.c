// Fits a classifier with ggml-opt and evaluates it, then prints its results and some weights.
// The argument is the activation: relu, gelu (which ggml cannot train) or custom (which nobody
// can).
#include <ggml-alloc.h>
#include <ggml-opt.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { width = 4, hidden = 8, classes = 3, batch = 4, size = 48 };

static void fill(struct ggml_tensor* tensor, float frequency) {
  float* values = tensor->data;
  for (int i = 0; i < ggml_nelements(tensor); ++i) values[i] = sinf(frequency * (float)(i + 1));
}

static void do_nothing(struct ggml_tensor* result, const struct ggml_tensor* operand, int thread,
                       int threads, void* data) {
  (void)result, (void)operand, (void)thread, (void)threads, (void)data;
}

static struct ggml_tensor* activate(struct ggml_context* c, struct ggml_tensor* x,
                                    const char* name) {
  if (strcmp(name, "relu") == 0) return ggml_relu(c, x);
  if (strcmp(name, "gelu") == 0) return ggml_gelu(c, x);
  return ggml_set_name(ggml_map_custom1(c, x, do_nothing, 1, NULL), "mine");
}

static struct ggml_opt_optimizer_params falling_rate(void* epoch) {
  struct ggml_opt_optimizer_params values = ggml_opt_get_default_optimizer_params(NULL);
  values.adamw.alpha = 0.05F / (float)*(int64_t*)epoch;
  values.adamw.wd = 0.1F;
  return values;
}

static ggml_opt_dataset_t make_dataset(void) {
  ggml_opt_dataset_t dataset =
      ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, width, classes, size, 2);
  fill(ggml_opt_dataset_data(dataset), 1.7F);
  const float* data = ggml_opt_dataset_data(dataset)->data;
  float* labels = ggml_opt_dataset_labels(dataset)->data;
  for (int i = 0; i < size * classes; ++i) {
    const float* point = data + i / classes * width;
    labels[i] = i % classes == (point[0] > 0) + (point[1] > 0);
  }
  return dataset;
}

static void print_evaluation(struct ggml_opt_params params, ggml_opt_dataset_t dataset) {
  params.build_type = GGML_OPT_BUILD_TYPE_FORWARD;
  ggml_opt_context_t optimizer = ggml_opt_init(params);
  ggml_opt_result_t result = ggml_opt_result_init();
  ggml_opt_epoch(optimizer, dataset, NULL, result, 0, NULL, NULL);
  double values[4];
  ggml_opt_result_loss(result, &values[0], &values[1]);
  ggml_opt_result_accuracy(result, &values[2], &values[3]);
  for (int i = 0; i < 4; ++i) printf("%f\n", values[i]);
  int32_t predictions[size];
  ggml_opt_result_pred(result, predictions);
  for (int i = 0; i < size; ++i) printf("%d\n", predictions[i]);
  ggml_opt_result_free(result);
  ggml_opt_free(optimizer);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  ggml_backend_load_all();
  ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
  ggml_backend_sched_t scheduler =
      ggml_backend_sched_new(&cpu, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, true);
  struct ggml_context* lasting = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
  struct ggml_tensor* x = ggml_new_tensor_2d(lasting, GGML_TYPE_F32, width, batch);
  struct ggml_tensor* first = ggml_new_tensor_2d(lasting, GGML_TYPE_F32, width, hidden);
  struct ggml_tensor* second = ggml_new_tensor_2d(lasting, GGML_TYPE_F32, hidden, classes);
  ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(lasting, cpu);
  fill(first, 2.3F);
  fill(second, 0.9F);
  ggml_set_param(first);
  ggml_set_param(second);

  struct ggml_context* c = ggml_init((struct ggml_init_params){1 << 22, NULL, true});
  struct ggml_tensor* logits =
      ggml_mul_mat(c, second, activate(c, ggml_mul_mat(c, first, x), argv[1]));
  ggml_opt_dataset_t dataset = make_dataset();
  ggml_opt_fit(scheduler, c, x, logits, dataset, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY,
               GGML_OPT_OPTIMIZER_TYPE_ADAMW, falling_rate, 3, 2 * batch, 0.3F, true);

  struct ggml_opt_params params =
      ggml_opt_default_params(scheduler, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
  params.ctx_compute = c;
  params.inputs = x;
  params.outputs = logits;
  print_evaluation(params, dataset);
  for (int i = 0; i < width * hidden; ++i) printf("%f\n", ((float*)first->data)[i]);

  ggml_opt_dataset_free(dataset);
  ggml_free(c);
  ggml_backend_buffer_free(buffer);
  ggml_free(lasting);
  ggml_backend_sched_free(scheduler);
  ggml_backend_free(cpu);
  return 0;
}
