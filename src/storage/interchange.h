// Writing tensors for NumPy and PyTorch. Both files are replaced whole or not at all.
#pragma once

#include <einloom/types.h>

#include <functional>
#include <span>
#include <string>

#include "storage/metadata.h"
#include "storage/output.h"

namespace einloom {

struct ExportedTensor {
  std::string name;
  /// f16, bf16, f32, f64, i8, i16, i32, i64, u8 or bool. npy has no bf16.
  std::string type;
  Shape shape;
  /// The elements in row-major order. It is called once, and may throw.
  std::function<std::vector<std::byte>()> read;
};

/// Recognizes the files of `write_npy`, and not NumPy's own.
extern const OutputKind npy_output;

void write_npy(const std::string& path, const ExportedTensor& tensor);

/// Holds one tensor in memory at a time. Names must differ. Metadata other than texts become JSON.
void write_safetensors(const std::string& path, std::span<const ExportedTensor> tensors,
                       const Metadata& metadata = {});

}  // namespace einloom
