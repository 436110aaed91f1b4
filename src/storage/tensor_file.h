// Named tensors in a file. docs/checkpoints.md has einloom's additions to GGUF.
#pragma once

#include <einloom/array.h>

#include <functional>
#include <list>
#include <memory>

#include "base/shape.h"
#include "storage/mapped_file.h"
#include "storage/metadata.h"

namespace einloom {

struct GgufHeader;
struct GgufTensor;

namespace file_format {
/// The newest that can be read. A file is written as version 1 unless its metadata give another.
inline constexpr std::int64_t version = 2;
inline constexpr const char* version_key = "einloom.version";
inline constexpr const char* checksum_key = "einloom.checksum";
inline constexpr const char* weight_count_key = "einloom.weight_count";
inline constexpr const char* names_key = "einloom.tensors.names";
inline constexpr const char* ranks_key = "einloom.tensors.ranks";
inline constexpr const char* sizes_key = "einloom.tensors.sizes";
}  // namespace file_format

struct TensorInfo {
  std::string name;
  Type type;              // of the values, so f32 if quantized
  std::string quantized;  // ggml's name of the format, if it is
};

struct TensorSource {
  TensorInfo info;
  std::function<void(std::span<std::byte>)> read;  // may throw, which leaves the old file
};

/// Replaces the file atomically, by GGUF. `extras` are tensors that are no part of the model. It
/// holds one tensor in memory at a time.
void write_tensor_file(const std::string& path, std::span<const TensorSource> weights,
                       std::span<const TensorSource> extras = {}, Metadata metadata = {});

/// The same, or safetensors if the name ends so. The metadata must be lists of texts or of floats.
void write_weight_file(const std::string& path, std::span<const TensorSource> weights,
                       Metadata metadata);

struct FileTensor {
  TensorInfo info;
  std::span<const std::byte> bytes;
  bool mapped = false;  // whether those are the file's own
};

/// A copy of the values. Quantized ones are decoded.
Array values_of(const FileTensor& tensor);

/// Any GGUF, safetensors or npy file. A GGUF of einloom's own has had its version and its checksum
/// checked.
class TensorFile {
 public:
  explicit TensorFile(std::string path, MappedFile::Mode mode = MappedFile::Mode::read_only);

  const std::string& path() const { return path_; }
  /// Whether another program wrote it. ggml drops the leading axes of size 1 from such shapes.
  bool foreign() const { return foreign_; }
  std::span<const FileTensor> weights() const { return std::span(tensors_).first(weight_count_); }
  std::span<const FileTensor> extras() const { return std::span(tensors_).subspan(weight_count_); }

  /// Where the bytes of the tensors lie, except for those that had to be converted. Null for npy.
  const std::shared_ptr<const MappedFile>& mapping() const { return file_; }

  const Metadata& metadata() const { return metadata_; }
  bool has(std::string_view key) const { return metadata_.contains(key); }
  /// Throws unless the key has a value of this type.
  template <class T>
  const T& get(std::string_view key) const {
    const auto found = metadata_.find(key);
    if (found == metadata_.end() || !std::holds_alternative<T>(found->second)) fail_at(key);
    return std::get<T>(found->second);
  }
  /// Reports that the key is missing or that its value makes no sense.
  [[noreturn]] void fail_at(std::string_view key) const;

 private:
  void check_integrity(const GgufHeader& header) const;
  FileTensor adopt(const GgufTensor& tensor);
  void restore_names_and_shapes();
  void adopt_safetensors();
  void adopt_npy();

  std::string path_;
  std::shared_ptr<const MappedFile> file_;
  Metadata metadata_;
  bool foreign_ = true;
  std::vector<FileTensor> tensors_;
  std::size_t weight_count_ = 0;
  std::list<Array> converted_;  // the tensors of types that einloom does not have
};

}  // namespace einloom
