// Moving the tensors of a store to and from a file.
#pragma once

#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// Reads the entry's buffer when the file's writer asks.
TensorSource source_of(const std::string& name, const Store::Entry& entry);

/// A load in two parts, so that it is all or nothing: the constructor does all that can fail.
class StagedLoad {
 public:
  /// What to do about a tensor that exists with another type.
  enum class OtherType { convert, refuse };

  StagedLoad(Store& store, const TensorFile& file, std::span<const FileTensor> tensors,
             OtherType other_type);

  void commit();

 private:
  struct Overwrite {
    Buffer* buffer;
    std::span<const std::byte> bytes;
  };

  Store& store_;
  Store created_;
  std::vector<Overwrite> overwrites_;
  std::list<Array> converted_;
};

}  // namespace einloom
