// What einloom knows about each op of ggml 0.12 to 1.0, by name. What an op computes is its rule,
// which src/lift has under the same name.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ggml_ops/version.h"

namespace einloom::ggml_ops {

/// Decides how a right kernel may round, and where f16 may overflow in it.
enum class Kind : std::uint8_t {
  // These have no rule.
  view,     ///< computes nothing
  custom,   ///< the program's own code
  retired,  ///< ggml lists it, but can neither build nor compute it

  // These are exact.
  copy,      ///< source 0, perhaps in another type
  patches,   ///< pieces of source 1, perhaps in another type
  movement,  ///< elements of its sources, and constants
  sort,      ///< the places of some elements in each row

  arithmetic,
  tabulated,    ///< the CPU looks it up in a table of f16
  stepped,      ///< the smallest change of its source may move it by a whole step
  angles,       ///< the rounding of an angle grows with the position, without limit
  running_sum,  ///< its rule adds in a tree, and kernels may add in a row
  resampling,
  recurrence,

  // These multiply matrices.
  product,        ///< source 0 by source 1, with `precision` and `source_precision`
  convolution,    ///< back ends bring source 1 to the type of source 0
  plain_product,  ///< rounds like a convolution, but has no f16 path that is known to overflow
  scores,         ///< queries in source 0 by keys in source 1
  attention,
};

/// How a large result is cut into parts that are judged alone.
enum class Cut : std::uint8_t {
  whole,
  rows,         ///< each row comes from the same row of each source, whichever row that is
  copied_rows,  ///< the same, if the source has the result's shape
  elementwise,  ///< as `rows`, and each element comes from the same element of each source
  read_rows,
  written_rows,
  channels,
  tiles,
  experts,
  heads,
  tokens,
  states,  ///< some heads of a recurrence, with their states, through all tokens
};

/// A word of `op_params`.
struct Parameter {
  enum class Form : std::uint8_t { unused, function, integer, real, choice };
  struct Choice {
    std::int32_t value;
    std::string_view name;
  };

  /// An integer.
  Parameter(const char* name) : name(name) {}
  Parameter(std::string_view name, Form form, std::span<const Choice> choices = {})
      : name(name), form(form), choices(choices) {}

  /// As ggml.h names the argument.
  std::string_view name;
  Form form = Form::integer;
  std::span<const Choice> choices;
  /// The oldest version that a build with this parameter may report. That is the release before the
  /// first that has it, since the commits in between keep the earlier number.
  Version since;
};

/// A source whose elements choose places along a dimension of another tensor.
struct Indexing {
  static constexpr int result = -1;

  /// A source, or `result`.
  int indexed = 0;
  int dimension = 0;
  /// From this version on, indices from `least` to -1 stand for no place.
  std::optional<Version> skips_since;
  std::int64_t least = -1;

  std::int64_t least_in(Version version) const {
    return skips_since && version >= *skips_since ? least : 0;
  }
};

struct Source {
  enum class Access : std::uint8_t { read, shape_only, overwritten };

  /// The types that only ggml's constructor checks, so that a kernel takes them for granted. Empty
  /// for any.
  std::vector<std::string_view> types;
  Access access = Access::read;
  std::optional<Indexing> indexing;
  /// As in `Parameter`.
  Version since;
};

struct Op {
  /// As `ggml_op_desc` gives it, so "GELU" and "SWIGLU" in place of "UNARY" and "GLU".
  std::string_view name;
  Kind kind;
  Cut cut;
  /// All that it can have, in the order of `src`.
  std::vector<Source> sources;
  /// By word.
  std::vector<Parameter> parameters;

  /// As `ggml_op_name` gives it: "UNARY" or "GLU" for one of their functions.
  std::string_view family() const;
  bool is_exact() const { return kind >= Kind::copy && kind <= Kind::sort; }
  bool multiplies_matrices() const { return kind >= Kind::product; }
  /// The word of the parameter with this name, if it has one.
  std::optional<int> word_of(std::string_view parameter) const;
  /// The source that holds indices, if one does.
  std::optional<int> index_source() const;
};

std::span<const Op> all_ops();

/// Null if the table has no row for `name`.
const Op* find_op(std::string_view name);

/// Whether the table has a row for `op`, and that has this kind.
bool has_kind(std::string_view op, Kind kind);

/// Whether `op` reads only the shape of a source, as CPY does of its destination.
bool ignores_values(std::string_view op, std::size_t source);

/// The sources that `op` writes to, besides its result.
std::vector<int> overwritten_sources(std::string_view op);

/// The values of `ggml_prec`, of which older headers have only the first two.
enum class Accuracy : std::uint8_t { unset = 0, f32 = 10, bf16 = 15, f16 = 20, q8 = 30, q4 = 40 };

}  // namespace einloom::ggml_ops
