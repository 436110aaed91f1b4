// Finds the chunks of a recording in the model's files. It goes by their bytes, so it does not
// matter how the program loaded its weights, what it calls them, or where it keeps them.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <unordered_map>

#include "capture/digest.h"
#include "capture/records.h"
#include "storage/mapped_file.h"

namespace einloom::capture {

class ModelIndex {
 public:
  /// A chunk is known by this many bytes from its start, and a shorter one is never found.
  static constexpr std::size_t key_bytes = 32;

  /// Throws unless each model, with all its parts, is GGUF.
  explicit ModelIndex(const std::vector<std::string>& models);

  const std::vector<ModelFile>& files() const { return files_; }

  /// Where a chunk of a whole tensor lies, with the files laid end to end.
  std::optional<std::int64_t> find(std::span<const std::byte> chunk) const;

 private:
  struct Start {
    const MappedFile* file;
    std::size_t offset;
    std::int64_t place;
  };

  std::vector<ModelFile> files_;
  std::list<MappedFile> mapped_;
  std::unordered_multimap<Digest, Start, DigestHash> starts_;  // by the digest of the key
};

}  // namespace einloom::capture
