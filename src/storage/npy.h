// Reading the files of `numpy.save`, which may come from a stranger.
#pragma once

#include <einloom/array.h>

#include <string>
#include <string_view>

namespace einloom {

/// Whether a file is meant to be npy, by its name or its first bytes.
bool is_npy(std::span<const std::byte> file, std::string_view path);

/// What its one tensor is called: "fc.bias" for "weights/fc.bias.npy".
std::string npy_tensor_name(const std::string& path);

/// As `load_npy`, but with every integer type as i32. Errors name `path`.
Array read_npy_as_weight(std::span<const std::byte> file, const std::string& path);

}  // namespace einloom
