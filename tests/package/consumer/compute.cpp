// compute [CAPTURE]: a ggml program of three nodes, which records itself if it is given a path.
#include <einloom/capture.h>

int main(int argc, char** argv) {
  ggml_context* context = ggml_init({std::size_t{1} << 20, nullptr, false});
  ggml_tensor* x = ggml_arange(context, 0, 8, 1);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, ggml_soft_max(context, ggml_sqr(context, x)));
  if (argc > 1) einloom::capture::next_compute(graph, argv[1]);
  const ggml_status status = ggml_graph_compute_with_ctx(context, graph, 1);
  ggml_free(context);
  return status;
}
