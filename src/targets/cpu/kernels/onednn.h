// Calling oneDNN on our own memory.
#pragma once

#include <dnnl.hpp>
#include <initializer_list>
#include <vector>

#include "base/shape.h"

namespace einloom::cpu {

const dnnl::engine& onednn_engine();

/// Attributes that make a primitive take its scratch memory from us.
dnnl::primitive_attr onednn_attributes();

dnnl::memory::desc float_descriptor(const Shape& shape, const Shape& strides);

/// A primitive with its argument list prepared, for use by one thread at a time.
class Primitive {
 public:
  /// `arguments` are oneDNN's `DNNL_ARG_` numbers, in the order in which `run` gets the addresses.
  Primitive(const dnnl::primitive_desc_base& description, std::initializer_list<int> arguments);

  std::size_t scratch_bytes() const { return memories_.back().get_desc().get_size(); }
  void run(std::initializer_list<const void*> addresses, std::byte* scratch);

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_{onednn_engine()};
  std::vector<dnnl::memory> memories_;  // the scratch memory is the last
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace einloom::cpu
