// Where in a user's program something was written.
#pragma once

#include <einloom/types.h>

#include <memory>
#include <string>
#include <string_view>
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
  std::uint64_t fingerprint = 0;  // of that call and all that led to it (ops/fingerprint.h)
};

/// All nodes that one call adds share its origin.
using OriginPtr = std::shared_ptr<const Origin>;

/// As "model.cpp:41 (block.3.mlp)", or "model.cpp:41 (block.3.mlp, backward)".
std::string to_text(const Origin& origin);

/// As "model.cpp:41 (block.3): dot: MESSAGE". Without an origin, just the message.
std::string located(const OriginPtr& origin, std::string_view message);
/// The same for a call outside any trace, which has no groups.
std::string located(Here here, std::string_view call, std::string_view message);

}  // namespace einloom
