// The files that hold one model: a single one, the shards of an index, or those in a folder.
#pragma once

#include "storage/tensor_file.h"

namespace einloom {

/// Each is mapped privately, and no two have a tensor of the same name. In a folder it takes what
/// Hugging Face's libraries would, or else its only model in safetensors, or else all npy files.
std::list<TensorFile> open_weight_files(const std::string& path);

}  // namespace einloom
