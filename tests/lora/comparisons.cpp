#include "comparisons.h"

#include <ggml-cpp.h>

#include "base/ggml_types.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {

Array noise(const Shape& shape, std::uint64_t seed) { return reals(shape, -1, 1).draw(seed); }

Weights weights_with(const Device& device, const Arrays& arrays) {
  Weights weights(device);
  for (const auto& [name, array] : arrays) weights.set(name, array);
  return weights;
}

std::string write_encoded(const std::string& path, const Arrays& arrays,
                          const std::string& format) {
  const ggml_context_ptr memory(ggml_init({.mem_size = 32 << 20}));
  const gguf_context_ptr file(gguf_init_empty());
  for (const auto& [name, array] : arrays) {
    const Shape ne(array.shape().rbegin(), array.shape().rend());
    const ggml_type type = ne.size() > 1 ? ggml_type_named(format) : GGML_TYPE_F32;
    ggml_tensor* tensor = ggml_new_tensor(memory.get(), type, ne.size(), ne.data());
    ggml_quantize_chunk(type, array.data<float>().data(), tensor->data, 0, ggml_nrows(tensor),
                        ne[0], nullptr);
    gguf_add_tensor(file.get(), ggml_set_name(tensor, name.c_str()));
  }
  EXPECT_TRUE(gguf_write_to_file(file.get(), path.c_str(), false));
  return path;
}

std::vector<Array> gradients_of(const Traced<Loss>& loss, const Weights& weights,
                                const std::vector<Array>& batch,
                                const std::vector<std::string>& names,
                                const TrainerOptions& options) {
  // Half of a logical batch leaves half of the gradient in the accumulators, and takes no step.
  Trainer trainer(loss, weights, SGD{}, options);
  trainer.accumulate(2 * batch[0].shape()[0], batch);
  std::vector<Array> gradients;
  for (const std::string& name : names) {
    for (float& element : gradients.emplace_back(trainer.accumulator(name)).data<float>())
      element *= 2;
  }
  return gradients;
}

::testing::AssertionResult all_agree(const std::vector<Array>& actual,
                                     const std::vector<Array>& expected,
                                     const std::string& device) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "other counts";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (auto result = agrees(actual[i], expected[i], device); !result)
      return result << " in array " << i;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace einloom::testing
