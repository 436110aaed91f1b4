// From addresses in a program's files to its functions and lines.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "capture/records.h"

struct Dwfl;

namespace einloom::capture {

/// Opens the modules that frames name. That is for a recorder's frames, never for those of a file.
class Symbols {
 public:
  /// The stack with each address as the calls that were inlined there, and without the frames
  /// inside ggml or the recorder at its top. A module without debug information gives only
  /// functions.
  std::vector<Frame> resolve(const std::vector<Frame>& stack);

 private:
  struct Close {
    void operator()(Dwfl* session) const;
  };
  struct Module {
    std::unique_ptr<Dwfl, Close> session;
    std::map<std::int64_t, std::vector<Frame>> calls;
  };

  const std::vector<Frame>& calls_at(const Frame& frame);

  std::map<std::string, Module> modules_;
};

}  // namespace einloom::capture
