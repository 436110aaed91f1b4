#pragma once

#include "runtime/target.h"

namespace einloom::ggml_target {

inline constexpr std::string_view name_prefix = "ggml:";

/// As "ggml:CPU". Both functions start ggml's back ends.
std::vector<std::string> device_names();
/// Null if there is no such device.
std::shared_ptr<Target> make_target(std::string_view name, const DeviceOptions& options);

}  // namespace einloom::ggml_target
