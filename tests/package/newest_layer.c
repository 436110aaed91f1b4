// A layer with a norm that back ends fuse, and with a type and an op that ggml 0.12 lacks.
#include <ggml-cpu.h>
#include <ggml.h>
#include <math.h>

enum { width = 256, tokens = 3 };

static struct ggml_tensor* waves(struct ggml_context* context, enum ggml_type type, int rows) {
  static float values[width * width];
  static int drawn = 0;
  for (int i = 0; i < width * rows; ++i) values[i] = sinf(0.7F * (float)++drawn);
  struct ggml_tensor* tensor = ggml_new_tensor_2d(context, type, width, rows);
  ggml_quantize_chunk(type, values, tensor->data, 0, rows, width, NULL);
  return tensor;
}

int main(void) {
  struct ggml_context* c = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
  struct ggml_tensor* x = waves(c, GGML_TYPE_F32, tokens);
  struct ggml_tensor* y = ggml_mul(c, ggml_rms_norm(c, x, 1e-5F), waves(c, GGML_TYPE_F32, 1));
  y = ggml_mul_mat(c, waves(c, GGML_TYPE_Q2_0, width), y);
  y = ggml_swiglu_clamp(c, y, waves(c, GGML_TYPE_F32, tokens), 7);
  struct ggml_cgraph* graph = ggml_new_graph(c);
  ggml_build_forward_expand(graph, ggml_sigmoid_back(c, x, y));
  return ggml_graph_compute_with_ctx(c, graph, 1);
}
