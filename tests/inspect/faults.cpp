#include "faults.h"

#include <algorithm>
#include <numeric>

#include "targets/ggml/backend.h"

namespace einloom::testing {
namespace {

constexpr std::int64_t width = 64;
constexpr std::int64_t heads = 2;
constexpr std::int64_t experts = 4;
constexpr std::int64_t used = 2;

ggml_tensor* weights(Scene& s, Shape ne) {
  return s.reals(std::move(ne), GGML_TYPE_F16, -0.2, 0.2);
}

ggml_tensor* normed(Scene& s, ggml_tensor* x) {
  ggml_tensor* norm = ggml_set_name(ggml_rms_norm(s, x, 1e-5F), "norm");
  return ggml_set_name(ggml_mul(s, norm, s.positives({x->ne[0]})), "scaled");
}

ggml_tensor* attention(Scene& s, ggml_tensor* x) {
  const std::int64_t tokens = x->ne[1];
  std::vector<double> places(tokens);
  std::iota(places.begin(), places.end(), 0);
  const auto rotated = [&](ggml_tensor* flat) {
    ggml_tensor* split = normed(s, ggml_reshape_3d(s, flat, width / heads, heads, tokens));
    return ggml_rope(s, split, s.listed({tokens}, GGML_TYPE_I32, places), width / heads, 0);
  };
  ggml_tensor* query =
      s.add(rotated(ggml_set_name(ggml_mul_mat(s, weights(s, {width, width}), x), "query")));
  ggml_tensor* key = rotated(ggml_mul_mat(s, weights(s, {width, width}), x));
  ggml_tensor* cache = s.reals({width, tokens + 3}, GGML_TYPE_F16);
  s.add(ggml_set_rows(s, cache, ggml_view_2d(s, key, width, tokens, key->nb[2], 0),
                      s.listed({tokens}, GGML_TYPE_I64, places)));
  ggml_tensor* keys =
      ggml_view_3d(s, cache, width / heads, tokens, heads, cache->nb[1], cache->nb[1] / heads, 0);
  ggml_tensor* scores = ggml_mul_mat(s, keys, ggml_permute(s, query, 0, 2, 1, 3));
  ggml_tensor* shares = ggml_set_name(ggml_soft_max_ext(s, scores, nullptr, 0.05F, 0), "weights");
  ggml_tensor* mixed = ggml_mul_mat(s, weights(s, {tokens, width / heads, heads}), shares);
  return ggml_cont_2d(s, ggml_permute(s, mixed, 0, 2, 1, 3), width, tokens);
}

ggml_tensor* mixture(Scene& s, ggml_tensor* x) {
  const std::int64_t tokens = x->ne[1];
  ggml_tensor* odds = ggml_soft_max(s, ggml_mul_mat(s, weights(s, {width, experts}), x));
  ggml_tensor* chosen = ggml_argsort_top_k(s, odds, used);
  ggml_tensor* shares = ggml_reshape_2d(
      s, ggml_get_rows(s, ggml_reshape_3d(s, odds, 1, experts, tokens), chosen), used, tokens);
  shares = ggml_div(s, shares, ggml_clamp(s, ggml_sum_rows(s, shares), 1e-4F, 10));
  shares = s.add(ggml_reshape_3d(s, shares, 1, used, tokens));
  ggml_tensor* answers = ggml_mul_mat_id(s, weights(s, {width, width, experts}),
                                         ggml_reshape_3d(s, x, width, 1, tokens), chosen);
  answers = ggml_mul(s, answers, shares);
  const auto answer = [&](int slot) {
    return ggml_view_2d(s, answers, width, tokens, answers->nb[2], slot * answers->nb[1]);
  };
  return ggml_add(s, answer(0), answer(1));
}

}  // namespace

void add_layers(Scene& s, std::int64_t tokens) {
  ggml_tensor* x = ggml_scale(s, s.reals({width, tokens}), 2);
  for (int layer = 0; layer < 2; ++layer) {
    x = ggml_set_name(ggml_add(s, attention(s, normed(s, x)), x), "residual");
    x = ggml_add(s, mixture(s, normed(s, x)), x);
  }
  s.add(normed(s, x));
  s.reuse_memory();
}

int node_named(const std::string& path, const std::string& name) {
  const capture::GraphRecord graph = capture::Reader(path).graph(0);
  const auto is_named = [&](const capture::NodeRecord& node) {
    return graph.tensors[node.tensor].name == name;
  };
  return static_cast<int>(std::ranges::find_if(graph.nodes, is_named) - graph.nodes.begin());
}

std::vector<std::string> with_fault(const std::string& fault, std::vector<std::string> command) {
  command.insert(command.begin(),
                 {"/usr/bin/env", "LD_PRELOAD=" EINLOOM_FAULTY_GGML, "PLANTED_FAULT=" + fault});
  return command;
}

bool has_device(const std::string& name) {
  ggml_target::usable_devices();  // which loads the back ends
  return ggml_backend_dev_by_name(name.c_str()) != nullptr;
}

}  // namespace einloom::testing
