// One checkpoint for all processes of a cluster. Only the leading one touches the file, so they
// need no common file system, and the file does not depend on how many they are.
#pragma once

#include "train/run/checkpoint.h"

namespace einloom {

inline void save_together(const std::string& path, Stepper& stepper, const Metadata& more = {}) {
  stepper.leave_accumulated_to_leader();
  stepper.cluster().on_leader([&] { save_checkpoint(path, stepper, more); });
}

inline void load_together(const std::string& path, Stepper& stepper, const Approve& approve = {}) {
  stepper.cluster().read_leaders_file(
      path, [&](const std::string& copy) { load_checkpoint(copy, stepper, approve); });
  stepper.drop_copy_of_accumulated();
}

}  // namespace einloom
