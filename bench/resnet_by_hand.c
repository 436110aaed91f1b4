// ResNet-18 as a good porter writes it in plain ggml: f16 kernels with the batch norms folded in,
// and ggml's allocator. compare_export.py times it against the exported one. The weights are
// random.
//
//   resnet_by_hand im2col|direct BATCH THREADS RUNS
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct ggml_tensor* (*convolve)(struct ggml_context*, struct ggml_tensor*,
                                        struct ggml_tensor*, int, int, int, int, int, int);

struct builder {
  struct ggml_context *weights, *nodes;
  convolve convolve;
};

static struct ggml_tensor* layer(struct builder* b, struct ggml_tensor* x, int channels, int size,
                                 int stride) {
  struct ggml_tensor* kernels =
      ggml_new_tensor_4d(b->weights, GGML_TYPE_F16, size, size, x->ne[2], channels);
  struct ggml_tensor* bias = ggml_new_tensor_3d(b->weights, GGML_TYPE_F32, 1, 1, channels);
  x = b->convolve(b->nodes, kernels, x, stride, stride, size / 2, size / 2, 1, 1);
  return ggml_add(b->nodes, x, bias);
}

static struct ggml_tensor* block(struct builder* b, struct ggml_tensor* x, int channels) {
  const int stride = channels == x->ne[2] ? 1 : 2;
  struct ggml_tensor* y = ggml_relu(b->nodes, layer(b, x, channels, 3, stride));
  y = layer(b, y, channels, 3, 1);
  return ggml_relu(b->nodes, ggml_add(b->nodes, y, stride == 1 ? x : layer(b, x, channels, 1, 2)));
}

static struct ggml_tensor* resnet(struct builder* b, struct ggml_tensor* x) {
  x = ggml_relu(b->nodes, layer(b, x, 64, 7, 2));
  x = ggml_pool_2d(b->nodes, x, GGML_OP_POOL_MAX, 3, 3, 2, 2, 1, 1);
  for (int channels = 64; channels <= 512; channels *= 2)
    x = block(b, block(b, x, channels), channels);
  x = ggml_pool_2d(b->nodes, x, GGML_OP_POOL_AVG, 7, 7, 7, 7, 0, 0);
  x = ggml_reshape_2d(b->nodes, x, 512, x->ne[3]);
  x = ggml_mul_mat(b->nodes, ggml_new_tensor_2d(b->weights, GGML_TYPE_F16, 512, 1000), x);
  return ggml_add(b->nodes, x, ggml_new_tensor_1d(b->weights, GGML_TYPE_F32, 1000));
}

// Sizes that keep the activations near 1, since subnormal numbers would be slow.
static void randomize(struct ggml_tensor* tensor, float size) {
  const int64_t count = ggml_nelements(tensor);
  float* values = malloc(count * sizeof(float));
  void* stored = malloc(ggml_nbytes(tensor));
  unsigned state = (unsigned)count;
  for (int64_t i = 0; i < count; ++i) {
    state = state * 1664525U + 1013904223U;
    values[i] = size * ((float)(state >> 8) / (1 << 23) - 1);
  }
  ggml_quantize_chunk(tensor->type, values, stored, 0, 1, count, NULL);
  ggml_backend_tensor_set(tensor, stored, 0, ggml_nbytes(tensor));
  free(stored);
  free(values);
}

int main(int argc, char** argv) {
  if (argc != 5) {
    fputs("usage: resnet_by_hand im2col|direct BATCH THREADS RUNS\n", stderr);
    return 2;
  }
  ggml_backend_load_all();
  ggml_backend_t backend = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
  ((ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(
      cpu, "ggml_backend_set_n_threads"))(backend, atoi(argv[3]));

  const struct ggml_init_params room = {1 << 20, NULL, true};
  struct builder b = {ggml_init(room), ggml_init(room),
                      strcmp(argv[1], "direct") == 0 ? ggml_conv_2d_direct : ggml_conv_2d};
  struct ggml_tensor* images =
      ggml_new_tensor_4d(b.nodes, GGML_TYPE_F32, 224, 224, 3, atoi(argv[2]));
  ggml_set_input(images);
  struct ggml_cgraph* graph = ggml_new_graph(b.nodes);
  ggml_build_forward_expand(graph, resnet(&b, images));

  ggml_backend_alloc_ctx_tensors(b.weights, backend);
  for (struct ggml_tensor* t = ggml_get_first_tensor(b.weights); t != NULL;
       t = ggml_get_next_tensor(b.weights, t)) {
    randomize(t, 0.04F);
  }
  ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
  if (!ggml_gallocr_alloc_graph(allocator, graph)) return 1;

  // The bytes of the compute buffer, and then the milliseconds of each run.
  printf("%zu\n", ggml_gallocr_get_buffer_size(allocator, 0));
  for (int run = atoi(argv[4]); run > 0; --run) {
    randomize(images, 1);
    const int64_t start = ggml_time_us();
    if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) return 1;
    printf("%.3f\n", (double)(ggml_time_us() - start) / 1000);
  }
  return 0;
}
