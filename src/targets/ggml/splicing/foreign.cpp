#include "targets/ggml/splicing/foreign.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/ggml_types.h"
#include "notation/expression.h"
#include "notation/operations.h"
#include "targets/ggml/lowering/scalars.h"

namespace einloom::ggml_target {
namespace {

using notation::Term;

std::string to_text(const ggml_tensor& tensor) {
  return fmt::format("the tensor {:?} ({}, ne = [{}])", std::string_view(tensor.name),
                     ggml_type_name(tensor.type), fmt::join(tensor.ne, ", "));
}

/// Without the leading ones of size 1.
int axes_of(const ggml_tensor& tensor) {
  int axes = GGML_MAX_DIMS;
  while (axes > 0 && tensor.ne[axes - 1] == 1) --axes;
  return axes;
}

DType dtype_of(const ggml_tensor& tensor) {
  for (DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i32}) {
    if (tensor.type == storage_for(dtype)) return dtype;
  }
  if (is_decodable(tensor.type)) return DType::f32;
  fail("{} must be f32, f16, bf16, i32 or quantized", to_text(tensor));
}

/// Outermost first, in elements.
Runs runs_of(const ggml_tensor& tensor) {
  const auto size = static_cast<std::int64_t>(ggml_type_size(tensor.type));
  const std::int64_t block = ggml_blck_size(tensor.type);
  Runs runs;
  for (int i = GGML_MAX_DIMS - 1; i >= 0; --i) {
    const auto bytes = static_cast<std::int64_t>(tensor.nb[i]);
    const bool has_blocks = block > 1 && i == block_dimension(tensor);
    if (tensor.ne[i] == 1 && !has_blocks) continue;
    if (has_blocks ? bytes != size || tensor.ne[i] % block != 0 : bytes % size != 0) {
      fail("{} has the strides nb = [{}], which cut through its {}", to_text(tensor),
           fmt::join(tensor.nb, ", "), block > 1 ? "blocks" : "elements");
    }
    runs.push_back({tensor.ne[i], has_blocks ? 1 : bytes / size * block});
  }
  return runs;
}

/// Whether runs interleave or share elements, as sliding windows do.
bool overlap(Runs runs) {
  std::ranges::sort(runs, {}, &Run::stride);
  std::int64_t span = 1;
  for (const Run& run : runs) {
    if (run.stride < span) return true;
    span += (run.size - 1) * run.stride;
  }
  return false;
}

void count_axes(const notation::Terms& terms, RankHint& hint) {
  for (const Term& term : terms) {
    if (term.kind == Term::Kind::brackets) {
      count_axes(term.children, hint);
    } else if (term.kind == Term::Kind::ellipsis) {
      hint.has_inner_ellipsis |= hint.fixed_axes > 0;
    } else {
      ++hint.fixed_axes;
    }
  }
}

std::vector<RankHint> hints_of_subscripts(std::string_view subscripts) {
  std::vector<RankHint> hints(1);
  for (char c : subscripts.substr(0, std::min(subscripts.find("->"), notation::max_length))) {
    if (c == ',') {
      hints.emplace_back();
    } else if (c == '.') {
      hints.back().has_inner_ellipsis |= hints.back().fixed_axes > 0;
    } else if (c != ' ') {
      ++hints.back().fixed_axes;
    }
  }
  return hints;
}

}  // namespace

int block_dimension(const ggml_tensor& tensor) {
  if (!ggml_is_quantized(tensor.type)) return 0;
  if (tensor.op == GGML_OP_PERMUTE) return tensor.op_params[block_dimension(*tensor.src[0])];
  if (tensor.op != GGML_OP_TRANSPOSE) return 0;
  const int before = block_dimension(*tensor.src[0]);
  return before < 2 ? 1 - before : before;
}

Type type_of_foreign(const ggml_tensor& tensor, int rank) {
  if (rank < axes_of(tensor) || rank > max_rank) {
    fail("{} cannot have {} axes", to_text(tensor), rank);
  }
  Shape shape(rank, 1);
  std::copy_n(tensor.ne, std::min(rank, GGML_MAX_DIMS), shape.rbegin());
  const Type type = {dtype_of(tensor), shape};
  if (type.elements() > 0 && overlap(runs_of(tensor)) && ggml_is_quantized(tensor.type)) {
    fail("{} is quantized, and its rows overlap", to_text(tensor));
  }
  return type;
}

Value value_of_foreign(Emitter& emitter, ggml_tensor* tensor, const Type& type) {
  if (type.elements() == 0) return {};
  const Runs runs = runs_of(*tensor);
  // ggml refuses a view that has more elements than the memory behind it.
  if (overlap(runs)) {
    return value_of(emitter, emitter.call(ggml_cont, tensor), type.shape, bounds_of(type.dtype));
  }
  return {&emitter, tensor, 0, merged(runs), type.shape, bounds_of(type.dtype)};
}

std::vector<RankHint> rank_hints(std::string_view operation, std::string_view expression) {
  if (operation == "einsum") return hints_of_subscripts(expression);
  std::vector<RankHint> hints;
  try {
    const notation::Call call = {notation::operation_named(operation).signature, expression};
    for (const notation::Terms& input : notation::parse(call).inputs) {
      count_axes(input, hints.emplace_back());
    }
  } catch (const NotationError&) {
    return {};
  }
  return hints;
}

int rank_of(const ggml_tensor& tensor, RankHint hint) {
  const int rank = std::max(axes_of(tensor), hint.fixed_axes);
  if (hint.has_inner_ellipsis && rank < GGML_MAX_DIMS) {
    fail(
        "{} may have {} axes, or more with leading sizes of 1, and the ellipsis does not tell. "
        "Say which, as in ggml::Ranked{{x, {}}}",
        to_text(tensor), rank, rank);
  }
  return std::min(rank, max_rank);
}

}  // namespace einloom::ggml_target
