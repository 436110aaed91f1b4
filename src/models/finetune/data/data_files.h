// From the names on the command line to files.
#pragma once

#include <string>
#include <vector>

namespace einloom::models {

struct DataFiles {
  std::vector<std::string> training, validation;
  /// What a folder also holds.
  std::vector<std::string> passed_over;
};

/// A folder gives the files in it and below it that have the extension of data. Where some have
/// `train` in their names, only those are trained on. Those with `valid` or the like are for
/// validation, unless `validation` names any.
DataFiles find_data_files(const std::vector<std::string>& training,
                          const std::vector<std::string>& validation);

}  // namespace einloom::models
