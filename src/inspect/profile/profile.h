// Where the time of a capture's graphs goes, on one build of ggml or on two.
#pragma once

#include "inspect/check.h"

namespace einloom::inspect {

struct ProfileOptions {
  /// One or two, with the same device, graphs and selection.
  std::vector<CheckOptions> builds;
  /// How often each kernel is timed, after one run that warms it up.
  int repeats = 5;
};

/// Of one node, in seconds.
struct Timing {
  double median = 0, fastest = 0, slowest = 0;
};

/// The nodes with one op, the same parameters, and the same types, shapes and strides. The first
/// is timed for all.
struct Kernel {
  Finding first;
  std::string parameters;
  std::int64_t count = 0;
  /// Of one node. Only products and attention have their operations counted.
  double operations = 0, bytes = 0;
  /// By build. Empty if one could not run it, and `first.reason` then says why.
  std::vector<Timing> timings;
  /// Whether two builds gave other results.
  bool bits_differ = false;

  double total(std::size_t build) const { return count * timings[build].median; }
  /// Whether each run on one build took a tenth longer than each on the other.
  bool speed_differs() const;
};

struct GroupTime {
  std::string name;
  std::int64_t nodes = 0;
  /// By build.
  std::vector<double> seconds;
};

struct Profile {
  std::string device;
  /// As "ggml 0.12.0 (commit 3c585b3)".
  std::vector<std::string> builds;
  /// The most time first.
  std::vector<Kernel> kernels;
  std::vector<Kernel> untimed;
  /// By outermost group, in the order in which they ran.
  std::vector<GroupTime> groups;
  /// How many nodes have no part in it, since `record` was told to store none of their values.
  std::int64_t left_out = 0;
  /// How many lie outside the selection, and which parts of that match no node.
  std::int64_t unchosen = 0;
  std::string note;

  double total(std::size_t build) const;
};

/// Throws as `check` does.
Profile profile(const std::string& path, const ProfileOptions& options);

/// For a terminal, with the first `top` kernels, any others that changed, and the `top`
/// slowest groups.
std::string to_text(const Profile& profile, std::size_t top);

}  // namespace einloom::inspect
