// What ggml lacks, as custom ops on the host. Each is `einloom_host_op` with the name of a kernel,
// so that a tensor owns nothing and generated C can make the same one.
#pragma once

#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// The result of the kernel of that name in host.cpp. Without a `type`, it is i32 if the first
/// operand is stored so, and otherwise f32.
Value on_host(std::string_view kernel, std::string_view reason, const std::vector<Value>& operands,
              const Shape& shape, std::optional<ggml_type> type = {});

/// The kernel's name, of a tensor that `on_host` made.
std::string_view kernel_of(const ggml_tensor* tensor);

}  // namespace einloom::ggml_target
