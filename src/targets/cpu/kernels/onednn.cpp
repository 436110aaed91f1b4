#include "targets/cpu/kernels/onednn.h"

#include "base/error.h"

namespace einloom::cpu {

const dnnl::engine& onednn_engine() {
  // The loader may have found another oneDNN than the one that CMake checked.
  if (dnnl::version()->cpu_runtime != DNNL_RUNTIME_OMP) {
    fail("the cpu device needs a oneDNN that is built for OpenMP, and the loaded one is not");
  }
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::primitive_attr onednn_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

dnnl::memory::desc float_descriptor(const Shape& shape, const Shape& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

Primitive::Primitive(const dnnl::primitive_desc_base& description,
                     std::initializer_list<int> arguments)
    : primitive_(description.get()) {
  const auto add = [&](int argument) {
    memories_.emplace_back(description.query_md(dnnl::query::exec_arg_md, argument),
                           onednn_engine(), nullptr);
    arguments_.push_back({argument, memories_.back().get()});
  };
  for (int argument : arguments) add(argument);
  add(DNNL_ARG_SCRATCHPAD);
}

void Primitive::run(std::initializer_list<const void*> addresses, std::byte* scratch) {
  auto memory = memories_.begin();
  for (const void* address : addresses) (memory++)->set_data_handle(const_cast<void*>(address));
  memory->set_data_handle(scratch);
  // The C call, because the C++ one builds this list anew each time.
  const dnnl_status_t status = dnnl_primitive_execute(
      primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
  ensure(status == dnnl_success, "oneDNN failed to run a primitive");
  stream_.wait();
}

}  // namespace einloom::cpu
