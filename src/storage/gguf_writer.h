// Writing the header of a GGUF file.
//
// ggml's own writer is not used: it compares each new tensor's name with all earlier ones, which
// takes quadratic time.
#pragma once

#include <ggml.h>

#include <span>

#include "base/shape.h"
#include "storage/metadata.h"

namespace einloom {

/// For version 3 and ggml's usual alignment. Keys must differ, and so must the tensors' names.
class GgufWriter {
 public:
  /// Integers become INT64 and floats FLOAT64.
  void add_key(std::string_view key, const MetadataValue& value);
  void add_u32(std::string_view key, std::uint32_t value);
  void add_f32(std::string_view key, float value);
  /// A key with its type and its value, as another file has them.
  void copy_key(std::span<const std::byte> pair);

  /// `shape` has at most four axes, the outermost first. Returns the size of the tensor's data.
  std::size_t add_tensor(std::string_view name, ggml_type type, const Shape& shape);

  /// With the padding that leads up to the first tensor.
  std::vector<std::byte> header() const;
  /// The room that data of this size take in the file.
  static std::size_t padded(std::size_t size);

 private:
  std::vector<std::byte> keys_, tensors_;
  std::uint64_t key_count_ = 0, tensor_count_ = 0, data_bytes_ = 0;
};

}  // namespace einloom
