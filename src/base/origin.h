// Where in a user's program something was written.
#pragma once

#include <einloom/types.h>

#include <memory>
#include <string>
#include <vector>

namespace einloom {

struct Site {
  std::string file;
  std::string function;
  int line = 0;

  static Site of(Here here);
  bool operator==(const Site&) const = default;
};

enum class Phase { forward, backward };

struct Origin {
  Site site;
  std::vector<std::string> groups;  // outermost first
  std::string call;                 // the library function that the user called, as "softmax"
  Phase phase = Phase::forward;
};

/// All nodes that one call adds share its origin.
using OriginPtr = std::shared_ptr<const Origin>;

/// As "model.cpp:41 (block.3.mlp)", or "model.cpp:41 (block.3.mlp, backward)".
std::string to_text(const Origin& origin);

}  // namespace einloom
