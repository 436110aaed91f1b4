// known-values [MODEL]: computes one graph twice, on values that each type holds exactly, and which
// capture_test.py repeats. It can also write its weights as a GGUF file.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <gguf.h>

#include <cstdint>
#include <string>
#include <vector>

namespace {

/// Element i is i % 16 - 8, times `scale`.
void fill(ggml_tensor* tensor, float scale) {
  std::vector<float> values(ggml_nelements(tensor));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = (static_cast<float>(i % 16) - 8) * scale;
  std::vector<std::uint8_t> bytes(ggml_nbytes(tensor));
  ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, ggml_nrows(tensor),
                      tensor->ne[0], nullptr);
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
  const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  const ggml_context_ptr context(ggml_init({std::size_t{1} << 20, nullptr, /*no_alloc=*/true}));
  ggml_context* ctx = context.get();
  ggml_cgraph* graph = ggml_new_graph(ctx);
  const auto add = [&](const std::string& name, ggml_tensor* tensor) {
    ggml_build_forward_expand(graph, ggml_set_name(tensor, name.c_str()));
    return tensor;
  };

  ggml_tensor* cube = add("cube", ggml_reshape_3d(ctx, ggml_arange(ctx, 0, 24, 1), 4, 3, 2));
  add("permuted", ggml_permute(ctx, cube, 1, 2, 0, 3));
  add("window", ggml_view_2d(ctx, cube, 2, 2, cube->nb[2], cube->nb[1] + sizeof(float)));
  add("empty", ggml_view_2d(ctx, cube, 4, 0, cube->nb[1], 0));
  add("half", ggml_cast(ctx, cube, GGML_TYPE_F16));
  add("brain", ggml_cast(ctx, cube, GGML_TYPE_BF16));
  add("order", ggml_argsort(ctx, cube, GGML_SORT_ORDER_DESC));
  add("in place", ggml_scale_inplace(ctx, add("copy", ggml_cont(ctx, cube)), 3));

  ggml_tensor* x = ggml_set_name(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 256), "x");
  ggml_tensor* weight = ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, 256, 512), "weight");
  add("product", ggml_mul_mat(ctx, weight, x));
  add("blocks", ggml_view_2d(ctx, weight, 64, 3, weight->nb[1], ggml_row_size(weight->type, 32)));

  const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(ctx, cpu.get()));
  fill(weight, 0.5F);
  if (argc > 1) {
    const gguf_context_ptr model(gguf_init_empty());
    gguf_add_tensor(model.get(), weight);
    gguf_write_to_file(model.get(), argv[1], /*only_meta=*/false);
  }
  for (const float scale : {1.0F, 2.0F}) {
    fill(x, scale);
    if (ggml_backend_graph_compute(cpu.get(), graph) != GGML_STATUS_SUCCESS) return 1;
  }
}
