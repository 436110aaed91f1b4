#include "ggml/ggml_devices.h"

#include "support/tolerance.h"
#include "targets/ggml/lowering/scalars.h"

namespace einloom::testing {

HostProgram::HostProgram(const std::string& device)
    : context_(ggml_target::make_context(std::size_t{4} << 20)) {
  Device::open(device);  // starts it quietly
  const std::string name = device.substr(ggml_target::name_prefix.size());
  backends_.emplace_back(ggml_backend_init_by_name(name.c_str(), nullptr));
  if (name != "CPU") backends_.emplace_back(ggml_backend_init_by_name("CPU", nullptr));
}

ggml_tensor* HostProgram::input(const Array& values, ggml_type type) {
  ggml_tensor* tensor =
      ggml_new_tensor(context(), type, 4, ggml_target::extents_of(values.shape()).data());
  ggml_backend_buffer_t buffer =
      buffers_.emplace_back(ggml_backend_alloc_buffer(backends_[0].get(), ggml_nbytes(tensor) + 64))
          .get();
  ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
  const void* integers = values.bytes().data();
  ggml_backend_tensor_set(tensor, type == GGML_TYPE_I32 ? integers : encoded(values, type).data(),
                          0, ggml_nbytes(tensor));
  return tensor;
}

ggml_tensor* HostProgram::input(const Array& values) {
  return input(values, ggml_target::storage_for(values.dtype()));
}

std::vector<Array> HostProgram::run(const std::vector<ggml_tensor*>& results) {
  ggml_cgraph* graph = ggml_new_graph(context());
  for (ggml_tensor* result : results) {
    EXPECT_TRUE(ggml_is_contiguous(result));
    ggml_set_output(ggml_target::owner_of(result));
    ggml_build_forward_expand(graph, result);
  }
  std::array backends = {backends_.front().get(), backends_.back().get()};
  const ggml_backend_sched_ptr scheduler(
      ggml_backend_sched_new(backends.data(), nullptr, static_cast<int>(backends_.size()),
                             GGML_DEFAULT_GRAPH_SIZE, false, false));
  EXPECT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), graph), GGML_STATUS_SUCCESS);
  std::vector<Array> arrays;
  for (const ggml_tensor* result : results) {
    DType dtype = DType::f32;
    for (DType other : {DType::f16, DType::bf16, DType::i32}) {
      if (result->type == ggml_target::storage_for(other)) dtype = other;
    }
    const std::int64_t* ne = result->ne;
    Array& array = arrays.emplace_back(dtype, Shape{ne[3], ne[2], ne[1], ne[0]});
    ggml_backend_tensor_get(result, array.bytes().data(), 0, ggml_nbytes(result));
  }
  return arrays;
}

std::vector<std::byte> encoded(const Array& values, ggml_type type) {
  const Array floats = values.as(DType::f32);
  std::vector<std::byte> bytes(ggml_row_size(type, floats.size()));
  ggml_quantize_chunk(type, reinterpret_cast<const float*>(floats.bytes().data()), bytes.data(), 0,
                      1, floats.size(), nullptr);
  return bytes;
}

Array after_encoding(const Array& values, ggml_type type) {
  Array result(DType::f32, values.shape());
  ggml_get_type_traits(type)->to_float(
      encoded(values, type).data(), reinterpret_cast<float*>(result.bytes().data()), result.size());
  return result;
}

::testing::AssertionResult has_values(const Array& actual, const Array& expected, double share) {
  const std::vector<double> wanted = expected.values();
  return are_within(actual.values(), wanted, share * scale_of(wanted));
}

}  // namespace einloom::testing
