#include "lifted.h"

#include <ggml-backend.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "passes/gradient.h"
#include "passes/simplify.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {

ggml_tensor* parameter(Scene& s, Shape ne, double bound) {
  ggml_tensor* tensor = s.reals(std::move(ne), f32, -bound, bound);
  ggml_set_param(tensor);
  return tensor;
}

Values values_of(const ggml_tensor* tensor) {
  Values values;
  const std::int64_t width = tensor->ne[0];
  std::vector<float> decoded(width);
  for (std::int64_t row = 0; row < ggml_nrows(tensor); ++row) {
    const std::byte* start = static_cast<const std::byte*>(tensor->data) +
                             row % tensor->ne[1] * tensor->nb[1] +
                             row / tensor->ne[1] % tensor->ne[2] * tensor->nb[2] +
                             row / tensor->ne[1] / tensor->ne[2] * tensor->nb[3];
    if (ggml_is_quantized(tensor->type)) {
      ggml_get_type_traits(tensor->type)->to_float(start, decoded.data(), width);
      values.insert(values.end(), decoded.begin(), decoded.end());
      continue;
    }
    const DType dtype =
        tensor->type == GGML_TYPE_I64 ? DType::i64 : *lift::value_type(tensor->type);
    for (std::int64_t i = 0; i < width; ++i) {
      values.push_back(load_element(start + i * tensor->nb[0], 0, dtype));
    }
  }
  return values;
}

void compute(const Scene& scene) {
  const ggml_backend_ptr backend(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  ggml_backend_reg_t registry =
      ggml_backend_dev_backend_reg(ggml_backend_get_device(backend.get()));
  reinterpret_cast<ggml_backend_set_n_threads_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads"))(backend.get(), 1);
  ASSERT_EQ(ggml_backend_graph_compute(backend.get(), scene.graph()), GGML_STATUS_SUCCESS);
}

Tensor weighted_sum(Trace& t, Tensor x) {
  return sum(where(abs(x) < INFINITY, x, 0) * t.constant(reals(x.shape(), -1, 1).draw(0)));
}

Reference::Reference(const std::vector<ggml_tensor*>& results, ggml_cgraph* order)
    : graph_(results, {.order = order}) {
  for (const lift::Leaf& leaf : leaves()) {
    types_.push_back({*lift::value_type(leaf.tensor->type), {ggml_nelements(leaf.tensor)}});
    data_.push_back(values_of(leaf.tensor));
  }
}

ir::Graph Reference::trace(const Finish& finish) const {
  const auto function = [&](Trace& t, const std::vector<Tensor>& leaves) {
    const auto source = [&](int index) { return leaves[index]; };
    return finish(t, graph_.lift(Builder::of(t.full({}, 0)), source), leaves);
  };
  return traced(function, types_);
}

ir::Graph Reference::forward() const {
  return trace([](Trace&, const lift::Lifted& lifted, const std::vector<Tensor>&) {
    std::vector<Tensor> all = lifted.results;
    std::ranges::copy_if(lifted.written, std::back_inserter(all), &Tensor::defined);
    return all;
  });
}

std::vector<Values> Reference::values() const {
  return reference::evaluate(primitives_of(simplify(forward())), data_);
}

std::int64_t Reference::count(ir::Op op) const {
  return std::ranges::count(simplify(forward()).nodes, op, &ir::Node::op);
}

std::vector<Values> Reference::gradients() const {
  const ir::Graph graph = trace([&](Trace& t, const auto& lifted, const std::vector<Tensor>& xs) {
    const Tensor loss = weighted_sum(t, lifted.results[0]);
    const Tensor seed = t.full({}, 1);
    std::vector<Tensor> all = backpropagate({&loss, 1}, {&seed, 1}, xs);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!leaves()[i].is_parameter) all[i] = t.full({0}, 0);
      if (!all[i].defined()) all[i] = t.full(xs[i].shape(), 0);
    }
    return all;
  });
  return reference::evaluate(primitives_of(simplify(graph)), data_);
}

::testing::AssertionResult Reference::has_right_gradients() const {
  constexpr double step = 1e-7;
  const ir::Graph loss =
      primitives_of(simplify(trace([](Trace& t, const auto& lifted, const auto&) {
        return weighted_sum(t, lifted.results[0]);
      })));
  const std::vector<Values> all = gradients();
  if (std::ranges::all_of(all, &Values::empty)) return ::testing::AssertionFailure() << "none";
  for (std::size_t turn = 0; turn < 2 * all.size(); ++turn) {
    const std::size_t leaf = turn / 2;
    if (all[leaf].empty()) continue;
    const Values direction = reals(types_[leaf].shape, -1, 1).draw(turn + 1).values();
    const auto moved = [&](double distance) {
      std::vector<Values> data = data_;
      for (std::size_t i = 0; i < direction.size(); ++i) data[leaf][i] += distance * direction[i];
      return reference::evaluate(loss, data)[0][0];
    };
    const double measured = (moved(step) - moved(-step)) / (2 * step);
    const double slope =
        std::inner_product(direction.begin(), direction.end(), all[leaf].begin(), 0.0);
    if (!(std::abs(slope - measured) <= 1e-5 * (1 + std::abs(measured)))) {
      return ::testing::AssertionFailure()
             << "leaf " << leaf << ": " << slope << ", not " << measured;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult is_near(const Values& actual, const Values& expected, double share) {
  return are_within(actual, expected, share * scale_of(expected));
}

void expect_as_in_ggml(Scene& scene, ggml_tensor* result, double share) {
  const Reference lifted({scene.add(result)}, scene.graph());
  const std::vector<Values> values = lifted.values();
  compute(scene);
  EXPECT_TRUE(is_near(values[0], values_of(result), share));
  std::size_t next = 1;
  for (const lift::Leaf& leaf : lifted.leaves()) {
    if (!leaf.is_written) continue;
    EXPECT_TRUE(is_near(values[next++], values_of(leaf.tensor), share)) << leaf.tensor->name;
  }
}

}  // namespace einloom::testing
