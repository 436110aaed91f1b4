#include <algorithm>

#include "base/array.h"
#include "base/error.h"
#include "ggml_ops/table.h"
#include "lift/rule.h"

namespace einloom::lift {
namespace {

std::array<std::span<const Rule>, 8> general_rules() {
  return {elementwise_rules(), movement_rules(), row_rules(),       product_rules(),
          position_rules(),    image_rules(),    recurrent_rules(), stream_rules()};
}

const Rule* find_in(std::span<const Rule> rules, std::string_view op) {
  const auto found = std::ranges::find(rules, op, &Rule::op);
  return found == rules.end() ? nullptr : &*found;
}

const Rule* find_rule(std::string_view op) {
  for (std::span<const Rule> rules : general_rules()) {
    if (const Rule* rule = find_in(rules, op)) return rule;
  }
  return nullptr;
}

/// A broken rule of einloom's ops is the node's fault, so the message loses the line that it names.
Tensor applied(const Rule& rule, Builder& builder, const Node& node,
               std::span<const Tensor> sources) {
  try {
    return rule.apply(Operands(builder, node, sources));
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const std::string site = builder.located("");
    if (!message.starts_with(site)) throw;
    fail("{}: {}", node.op, message.substr(site.size()));
  }
}

}  // namespace

const Tensor& Operands::operator[](std::size_t source) const {
  if (!has(source)) fail("{} lacks its source {}", node_.op, source);
  return sources_[source];
}

const Tensor& Operands::indices(std::size_t source) const {
  require((*this)[source].dtype() == DType::i32, "integer indices");
  return sources_[source];
}

bool Operands::may_skip(std::size_t source) const {
  return ggml_ops::find_op(node_.op)->sources[source].indexing->least_in(node_.version) < 0;
}

const Tensor& Operands::like_result(std::size_t source) const {
  require((*this)[source].shape() == shape(), "sources of the result's shape");
  return sources_[source];
}

Tensor Operands::filled(double value, const Shape& shape) const {
  return literal(builder_, value, {DType::f32, shape});
}

Tensor Operands::counting(std::int64_t count, int axis, int rank) const {
  Shape lone(rank, 1);
  lone[axis] = count;
  return reshape(builder_.add(ir::Op::iota, {}, Type{DType::i32, {count}}), lone);
}

Tensor Operands::constant(DType dtype, const Shape& shape,
                          const std::vector<double>& values) const {
  return constant_of(builder_, {dtype, shape}, values);
}

void Operands::require(bool holds, std::string_view what) const {
  if (!holds) fail("{} needs {}", node_.op, what);
}

std::int64_t Operands::quotient(std::int64_t whole, std::int64_t part) const {
  if (whole == part) return 1;
  if (part <= 0 || whole % part != 0) {
    fail("{} needs the size {} to be a multiple of {}", node_.op, whole, part);
  }
  return whole / part;
}

Tensor Operands::tiled(Tensor x, const Shape& shape) const {
  Shape once;
  Shape repeated;
  bool broadcasts = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    once.insert(once.end(), {1, size});
    repeated.insert(repeated.end(), {quotient(shape[axis], size), size});
    broadcasts = broadcasts && (size == 1 || size == shape[axis]);
  }
  return broadcasts ? expand(x, shape) : reshape(expand(reshape(x, once), repeated), shape);
}

Tensor Operands::broadcastable(Tensor x, const Shape& shape) const {
  Shape needed = shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) needed[axis] = 1;
  }
  return tiled(x, needed);
}

bool has_rule(std::string_view op) { return find_rule(op) != nullptr; }

std::vector<std::string_view> ops_with_rules() {
  std::vector<std::string_view> ops;
  for (std::span<const Rule> rules : general_rules()) {
    for (const Rule& rule : rules) ops.push_back(rule.op);
  }
  return ops;
}

Tensor lift(Builder& builder, const Node& node, std::span<const Tensor> sources) {
  const Rule* rule = find_rule(node.op);
  if (rule == nullptr) fail("einloom has no rule for ggml's {}", node.op);
  if (const std::string_view reason = why_unspecified(node); !reason.empty()) fail("{}", reason);
  const Call call(builder, node.op, Here::current());
  Tensor result = applied(*rule, builder, node, sources);
  if (result.shape() != node.type.shape) {
    fail("{} of these sources has the shape {}, not {}", node.op, to_text(result.shape()),
         to_text(node.type.shape));
  }
  return result.as(node.type.dtype);
}

Tensor lift_for_speed(Builder& builder, const Node& node, std::span<const Tensor> sources) {
  for (const std::span<const Rule> rules : {shortcut_rules(), recurrent_shortcut_rules()}) {
    const Rule* shortcut = find_in(rules, node.op);
    if (shortcut == nullptr) continue;
    const Call call(builder, node.op, Here::current());
    Tensor result = applied(*shortcut, builder, node, sources);
    if (result.defined() && type_of(result) == node.type) return result;
  }
  return lift(builder, node, sources);
}

}  // namespace einloom::lift
