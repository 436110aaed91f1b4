#include "ggml_workloads.h"

#include <cmath>
#include <vector>

#include "hashed_data.h"

namespace bench {
namespace {

using Extents = std::vector<std::int64_t>;

ggml_context_ptr make_context(std::size_t bytes) {
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}));
}

class Network {
 public:
  GgmlWorkload mlp(std::int64_t batch, const Extents& widths) && {
    ggml_tensor* x = result_.inputs = leaf(GGML_TYPE_F32, {widths[0], batch});
    for (std::size_t i = 1; i < widths.size(); ++i)
      x = dense(i > 1 ? ggml_relu(c_, x) : x, widths[i]);
    return finish(x);
  }

  GgmlWorkload cnn() && {
    constexpr std::int64_t batch = 128, side = 28;
    result_.inputs = leaf(GGML_TYPE_F32, {side * side, batch});
    ggml_tensor* x = ggml_reshape_4d(c_, result_.inputs, side, side, 1, batch);
    for (const std::int64_t channels : {16, 32}) {
      const std::int64_t fan_in = 9 * x->ne[2];
      x = ggml_conv_2d(c_, parameter({3, 3, x->ne[2], channels}, fan_in), x, 1, 1, 1, 1, 1, 1);
      x = ggml_relu(c_, ggml_add(c_, x, parameter({1, 1, channels}, fan_in)));
      x = ggml_pool_2d(c_, x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0);
    }
    return finish(dense(ggml_reshape_2d(c_, x, ggml_nelements(x) / batch, batch), 10));
  }

  GgmlWorkload gpt() && {
    constexpr std::int64_t layers = 4, width = 256, hidden = 704, batch = 8, length = 128;
    constexpr std::int64_t vocabulary = 256;
    result_.inputs = leaf(GGML_TYPE_I32, {length * batch});
    ggml_tensor* positions = leaf(GGML_TYPE_I32, {length});
    ggml_tensor* mask = leaf(GGML_TYPE_F32, {length, length});
    ggml_tensor* x = ggml_get_rows(c_, parameter({width, vocabulary}, 1), result_.inputs);
    for (int layer = 0; layer < layers; ++layer) {
      x = ggml_add(c_, x, project(attention(norm(x), positions, mask), width));
      ggml_tensor* y = norm(x);
      ggml_tensor* gate = project(y, hidden);
      x = ggml_add(c_, x, project(ggml_swiglu_split(c_, gate, project(y, hidden)), width));
    }
    GgmlWorkload workload = finish(project(norm(x), vocabulary));
    for (int query = 0; query < length; ++query) {
      static_cast<std::int32_t*>(positions->data)[query] = query;
      float* row = ggml_get_data_f32(mask) + query * length;
      for (int key = 0; key < length; ++key) row[key] = key > query ? -INFINITY : 0;
    }
    return workload;
  }

 private:
  struct Parameter {
    ggml_tensor* tensor;
    std::int64_t fan_in;  // 0 for all ones
  };

  ggml_tensor* leaf(ggml_type type, const Extents& extents) const {
    return ggml_new_tensor(result_.lasting.get(), type, static_cast<int>(extents.size()),
                           extents.data());
  }

  ggml_tensor* parameter(const Extents& extents, std::int64_t fan_in) {
    ggml_tensor* tensor = leaf(GGML_TYPE_F32, extents);
    ggml_set_param(tensor);
    parameters_.push_back({tensor, fan_in});
    return tensor;
  }

  ggml_tensor* project(ggml_tensor* x, std::int64_t outputs) {
    return ggml_mul_mat(c_, parameter({x->ne[0], outputs}, x->ne[0]), x);
  }

  ggml_tensor* dense(ggml_tensor* x, std::int64_t outputs) {
    ggml_tensor* product = project(x, outputs);
    return ggml_add(c_, product, parameter({outputs}, x->ne[0]));
  }

  ggml_tensor* norm(ggml_tensor* x) {
    return ggml_mul(c_, ggml_rms_norm(c_, x, 1e-5F), parameter({x->ne[0]}, 0));
  }

  ggml_tensor* attention(ggml_tensor* x, ggml_tensor* positions, ggml_tensor* mask) {
    constexpr std::int64_t heads = 4;
    const std::int64_t width = x->ne[0], channels = width / heads, length = positions->ne[0];
    const auto split = [&] {
      return ggml_reshape_4d(c_, project(x, width), channels, heads, length, x->ne[1] / length);
    };
    const auto rotated = [&] {
      ggml_tensor* turned = ggml_rope(c_, split(), positions, channels, GGML_ROPE_TYPE_NEOX);
      return ggml_permute(c_, turned, 0, 2, 1, 3);
    };
    ggml_tensor* queries = rotated();
    ggml_tensor* keys = rotated();
    ggml_tensor* values = ggml_cont(c_, ggml_permute(c_, split(), 1, 2, 0, 3));
    ggml_tensor* shares =
        ggml_soft_max_ext(c_, ggml_mul_mat(c_, keys, queries), mask, 1 / std::sqrt(channels), 0);
    ggml_tensor* mixed = ggml_permute(c_, ggml_mul_mat(c_, values, shares), 0, 2, 1, 3);
    return ggml_cont_2d(c_, mixed, width, x->ne[1]);
  }

  GgmlWorkload finish(ggml_tensor* logits) {
    result_.logits = logits;
    result_.memory.reset(ggml_backend_alloc_ctx_tensors_from_buft(result_.lasting.get(),
                                                                  ggml_backend_cpu_buffer_type()));
    std::uint32_t seed = 0;
    for (const auto& [tensor, fan_in] : parameters_) {
      ++seed;
      const auto bound = static_cast<float>(1 / std::sqrt(fan_in));
      float* values = ggml_get_data_f32(tensor);
      const std::int64_t count = ggml_nelements(tensor);
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = fan_in == 0 ? 1 : hashed_uniform(i, seed) * bound;
      }
      result_.parameters += count;
    }
    return std::move(result_);
  }

  GgmlWorkload result_{.lasting = make_context(1 << 18), .compute = make_context(1 << 22)};
  ggml_context* c_ = result_.compute.get();
  std::vector<Parameter> parameters_;
};

}  // namespace

GgmlWorkload make_ggml_workload(const std::string& name) {
  if (name == "mlp-tiny") return Network().mlp(32, {64, 64, 10});
  if (name == "mlp") return Network().mlp(128, {784, 512, 512, 10});
  return name == "cnn" ? Network().cnn() : Network().gpt();
}

}  // namespace bench
