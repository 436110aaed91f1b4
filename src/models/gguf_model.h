// The GGUF file of a model, or all the parts that llama-gguf-split made of it.
#pragma once

#include <einloom/weights.h>

#include <list>
#include <string>

#include "storage/gguf_header.h"
#include "storage/mapped_file.h"

namespace einloom::models {

class GgufModel {
 public:
  /// `path` is the only file or the first part. The others are found beside it by their names, as
  /// llama.cpp finds them.
  explicit GgufModel(const std::string& path);

  const std::string& path() const { return parts_.front().path(); }
  const std::list<MappedFile>& parts() const { return parts_; }

  /// As if the parts were joined: the keys of the first but `split.*`, and the tensors of all.
  /// The vocabulary is only among its `pairs`.
  const GgufHeader& header() const { return header_; }

  /// Sets every tensor, as `Weights::load` does.
  void load_into(Weights& weights) const;

 private:
  void add_other_parts(std::int64_t count);

  std::list<MappedFile> parts_;
  std::vector<std::string> paths_with_tensors_;
  GgufHeader header_;
};

}  // namespace einloom::models
