// The tensors of a model's files as `LoadOptions` leaves them: skipped, renamed and converted.
#pragma once

#include <einloom/weights.h>

#include <set>

#include "storage/tensor_file.h"

namespace einloom {

/// What a tensor of a file is called once it is loaded.
std::string renamed(std::span<const RenameRule> rules, std::string name);

class LoadSelection {
 public:
  /// Throws, in the name of `path`, if an option is wrong or matches nothing.
  LoadSelection(const std::string& path, const std::list<TensorFile>& files,
                const LoadOptions& options);

  std::span<const FileTensor> tensors() const { return tensors_; }
  /// Those from the file at this position.
  std::span<const FileTensor> tensors_of(std::size_t file) const {
    return tensors().subspan(starts_[file], starts_[file + 1] - starts_[file]);
  }
  /// By the names that they would have had.
  const std::set<std::string>& skipped() const { return skipped_; }

 private:
  std::vector<std::string> names() const;
  void leave_out(const std::list<TensorFile>& files, const LoadOptions& options);
  void rename(const RenameRule& rule);
  void require_distinct_names() const;
  void convert(const ConvertRule& conversion);
  void change_float_type(DType dtype);
  void replace(FileTensor& tensor, Array values);

  std::vector<FileTensor> tensors_;
  std::vector<std::size_t> starts_ = {0};
  std::set<std::string> skipped_;
  std::map<const FileTensor*, Array> converted_;
};

}  // namespace einloom
