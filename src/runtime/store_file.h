// Moving the tensors of a store to and from a file.
#pragma once

#include "runtime/adapter_file.h"
#include "runtime/store.h"
#include "storage/tensor_file.h"

namespace einloom {

/// Reads the entry's buffer when the writer of `path` asks. State and frozen weights may hold
/// infinities on purpose, but what training wrote `must_be_finite`.
TensorSource source_of(const std::string& name, const Store::Entry& entry, bool must_be_finite,
                       const std::string& path);

/// The same without what inference has written. Nothing for a state that has had no other values
/// than those and its initial ones.
std::optional<TensorSource> source_before_inference(const std::string& name,
                                                    const Store::Entry& entry, bool must_be_finite,
                                                    const std::string& path);

/// The entry's type and a checksum of its bytes, as "q8_0[4 32] 1c291ca3".
std::string fingerprint_of(const Store::Entry& entry);
std::string fingerprint_of(const FileTensor& tensor);

/// A load in two parts, so that it is all or nothing: the constructor does all that can fail.
class StagedLoad {
 public:
  /// What to do about a tensor that exists with another type.
  enum class OtherType { convert, refuse };

  /// Whether new tensors may stay in the pages of the file, whose mapping must then be private.
  enum class Memory { own, file };

  /// `renames` are those that gave `tensors` their names.
  StagedLoad(Store& store, const TensorFile& file, std::span<const FileTensor> tensors,
             OtherType other_type, Memory memory = Memory::own,
             std::span<const RenameRule> renames = {});

  void commit();

 private:
  struct Overwrite {
    Buffer* buffer;
    std::span<const std::byte> bytes;
  };

  /// False if it should be copied instead.
  bool borrow(const TensorFile& file, const FileTensor& tensor);

  Store& store_;
  std::span<const FileTensor> tensors_;
  AdapterNotes adapter_notes_;
  Store created_;
  std::vector<Overwrite> overwrites_;
  std::list<Array> converted_;
};

}  // namespace einloom
