// The folder of an export, which changes only once the new files have passed their check.
#pragma once

#include <filesystem>
#include <list>
#include <vector>

#include "storage/output.h"

namespace einloom::exporting {

class ExportFolder {
 public:
  /// Creates it, and takes the right to its files. Throws if one of them would be lost.
  ExportFolder(const std::string& path, const std::string& model_name);

  /// A new folder for a draft. It is removed with this.
  std::filesystem::path draft(std::string_view name) const;
  /// Replaces the files by those of the draft.
  void commit(const std::filesystem::path& draft) const;

 private:
  /// Removes the folders that it has made, unless they hold something.
  struct Made {
    std::vector<std::filesystem::path> paths;
    ~Made();
  };
  /// Removes the folder with all that it holds.
  struct Scratch {
    std::filesystem::path path;
    ~Scratch();
  };

  Made made_;
  std::list<Output> files_;
  Scratch scratch_;
};

}  // namespace einloom::exporting
