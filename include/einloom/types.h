// The small value types that every other header uses.
#pragma once

#include <cstdint>
#include <source_location>
#include <vector>

// libeinloom.so exports what the headers declare between their two pragmas, and these stay hidden.
// NOLINTBEGIN(bugprone-forward-declaration-namespace)
namespace einloom::detail {
struct Access;
class Builder;
class Examples;
class Stepper;
class Store;
class Target;
}  // namespace einloom::detail
// NOLINTEND(bugprone-forward-declaration-namespace)

#pragma GCC visibility push(default)
namespace einloom {

/// The size of each axis, outermost first. Elements lie in row-major order.
using Shape = std::vector<std::int64_t>;

/// The type of an element. `u8` and `i64` are for data read from files: a traced function sees
/// them as `i32`. docs/precision.md has the rules of promotion.
enum class DType : std::uint8_t { f32, f16, bf16, i32, boolean, u8, i64 };

/// The caller's file, line and function. Leave parameters of this type at their default.
using Here = std::source_location;

}  // namespace einloom
#pragma GCC visibility pop
