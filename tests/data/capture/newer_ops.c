// What ggml has added or changed since 0.12, on seeded values. It made ggml-1.0.einloom:
//
//   cc newer_ops.c -I$GGML/include -L$GGML/lib -Wl,-rpath,$GGML/lib -lggml-cpu -lggml-base -o newer
//   einloom record -o ggml-1.0.einloom -- ./newer
#include <ggml-cpu.h>
#include <ggml.h>
#include <math.h>
#include <stdint.h>

typedef struct ggml_tensor* Tensor;

static struct ggml_context* c;
static struct ggml_cgraph* graph;

static float uniform(float low, float high) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return low + (high - low) * (float)(state >> 40) / (1 << 24);
}

static Tensor between(enum ggml_type type, float low, float high, int n0, int n1, int n2, int n3) {
  Tensor x = ggml_new_tensor_4d(c, type, n0, n1, n2, n3);
  float values[4096];
  for (int i = 0; i < ggml_nelements(x); ++i) values[i] = uniform(low, high);
  ggml_quantize_chunk(type, values, x->data, 0, ggml_nrows(x), n0, NULL);
  return x;
}

static Tensor typed(enum ggml_type type, int n0, int n1, int n2, int n3) {
  return between(type, -1, 1, n0, n1, n2, n3);
}

static Tensor reals(int n0, int n1, int n2, int n3) { return typed(GGML_TYPE_F32, n0, n1, n2, n3); }

static Tensor integers(int n0, int n1, const int* values) {
  Tensor x = ggml_new_tensor_2d(c, GGML_TYPE_I32, n0, n1);
  for (int i = 0; i < n0 * n1; ++i) ggml_set_i32_1d(x, i, values[i]);
  return x;
}

static Tensor hiding(Tensor mask, int first, int step) {
  for (int i = first; i < ggml_nelements(mask); i += step) ggml_set_f32_1d(mask, i, -INFINITY);
  return mask;
}

static Tensor add(const char* name, Tensor result) {
  ggml_build_forward_expand(graph, ggml_set_name(result, name));
  return result;
}

static void recurrent(const char* name, int tokens, int slots) {
  const enum ggml_type f32 = GGML_TYPE_F32;
  add(name, ggml_ssm_scan(c, reals(4, 3, 4, 3), reals(3, 4, tokens, 2), reals(4, tokens, 2, 1),
                          between(f32, -2, 0, 1, 4, 1, 1), reals(4, 2, tokens, 2),
                          reals(4, 2, tokens, 2), integers(2, 1, (int[]){2, 0}), slots));
  add(name, ggml_gated_delta_net(c, reals(4, 2, tokens, 2), reals(4, 2, tokens, 2),
                                 reals(4, 4, tokens, 2), between(f32, -1, 0, 4, 4, tokens, 2),
                                 between(f32, 0, 1, 1, 4, tokens, 2), reals(4, 4, 4, 2), slots));
}

static Tensor rope(int mode) {
  return ggml_rope_ext(c, reals(32, 2, 3, 1), integers(3, 1, (int[]){1, 70, 600}), NULL, 24, mode,
                       512, 1e4F, 0.25F, 1, 1, 32, 1);
}

static void attention(void) {
  const enum ggml_type f16 = GGML_TYPE_F16;
  Tensor mask = hiding(typed(f16, 4, 3, 1, 2), 3, 4);
  add("rows", ggml_flash_attn_ext_rows(c, reals(16, 3, 4, 2), typed(f16, 16, 9, 2, 1),
                                       typed(f16, 16, 9, 2, 1), mask,
                                       integers(4, 2, (int[]){8, 0, 3, -1, 2, 5, 1, -7}), 1, 0, 0));
  Tensor sparse =
      ggml_flash_attn_ext(c, reals(16, 3, 2, 1), typed(f16, 16, 8, 2, 1), typed(f16, 16, 8, 2, 1),
                          hiding(typed(f16, 8, 3, 1, 1), 0, 2), 1, 0, 0);
  ggml_flash_attn_ext_set_n_kv_max(add("sparse", sparse), 4);
  add("indexer", ggml_lightning_indexer(c, reals(16, 3, 4, 2), typed(f16, 16, 1, 5, 2),
                                        reals(3, 4, 1, 2), hiding(typed(f16, 5, 4, 1, 1), 3, 7)));
  Tensor picks = integers(3, 2, (int[]){2, -1, 0, 1, 30, 3});
  Tensor blocks = integers(2, 4, (int[]){1, 2, 3, 4, 5, 99, -1, 7});
  add("cells", ggml_top_k_mask(c, reals(9, 1, 1, 1), picks, NULL, NULL, NULL));
  add("blocks", ggml_top_k_mask(c, typed(f16, 9, 2, 1, 1), picks, hiding(reals(4, 2, 1, 1), 0, 5),
                                blocks, integers(1, 2, (int[]){8, -1})));
}

static void streams(void) {
  Tensor x = reals(6, 4, 3, 1);
  Tensor mixes = between(GGML_TYPE_F32, -8, 8, 24, 3, 1, 1);
  Tensor mixing = ggml_dsv4_hc_comb(c, mixes, reals(3, 1, 1, 1), reals(24, 1, 1, 1), 1e-3F, 20);
  add("mixing", mixing);
  add("merged", ggml_dsv4_hc_pre(c, x, reals(4, 3, 1, 1)));
  add("gated", ggml_dsv4_hc_pre_gated(c, x, reals(6, 4, 3, 1), 0.25F));
  add("mixed", ggml_dsv4_hc_post(c, reals(6, 3, 1, 1), x, reals(4, 3, 1, 1), mixing));
  add("kept", ggml_dsv4_hc_post(c, reals(6, 3, 1, 1), x, reals(4, 3, 1, 1), NULL));
}

int main(void) {
  c = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
  graph = ggml_new_graph(c);
  recurrent("one slot", 5, 1);
  recurrent("full slots", 3, 3);
  recurrent("spare slots", 2, 3);
  attention();
  streams();
  add("offset", ggml_rope_set_offset(rope(GGML_ROPE_TYPE_NORMAL), 8));
  add("offset", ggml_rope_set_offset(rope(GGML_ROPE_TYPE_NEOX), 2));
  add("unrounded", ggml_rope_set_truncate(rope(GGML_ROPE_TYPE_NEOX), false));

  Tensor ids = integers(2, 3, (int[]){3, -1, 0, 1, -1, 2});
  Tensor experts = ggml_mul_mat_id(c, typed(GGML_TYPE_Q8_0, 32, 5, 4, 1), reals(32, 1, 3, 1), ids);
  ggml_prec_set_acc(experts, GGML_PREC_F32);
  ggml_prec_set_src(experts, GGML_PREC_Q8, 1);
  add("biased", ggml_add_id(c, add("experts", experts), reals(5, 4, 1, 1), ids));
  add("signal", ggml_col2im_1d(c, reals(12, 5, 1, 1), 2, 3, 1));
  add("limited", ggml_swiglu_clamp(c, reals(9, 2, 1, 1), reals(9, 2, 1, 1), 0.5F));
  add("gradient", ggml_sigmoid_back(c, reals(9, 2, 1, 1), reals(9, 2, 1, 1)));
  add("clamped", ggml_clamp(c, ggml_sleep(c, reals(9, 2, 1, 1), 1), -0.5F, 0.5F));
  add("stored", ggml_set_rows(c, typed(GGML_TYPE_F16, 8, 4, 1, 1), typed(GGML_TYPE_F16, 8, 2, 1, 1),
                              integers(2, 1, (int[]){3, 1})));
  ggml_graph_compute_with_ctx(c, graph, 1);

  // Only ggml can decode its newer types, so they have a graph of their own.
  graph = ggml_new_graph(c);
  add("two bits", ggml_mul_mat(c, typed(GGML_TYPE_Q2_0, 256, 4, 1, 1), reals(256, 2, 1, 1)));
  Tensor narrow = add("narrow", ggml_cast(c, reals(32, 4, 1, 1), GGML_TYPE_F8_E4M3));
  add("eight bits", ggml_mul_mat(c, narrow, reals(32, 2, 1, 1)));
  return ggml_graph_compute_with_ctx(c, graph, 1);
}
