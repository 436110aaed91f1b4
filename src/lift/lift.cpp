#include <algorithm>

#include "base/error.h"
#include "lift/rule.h"

namespace einloom::lift {
namespace {

const Rule* find_rule(std::string_view op) {
  for (std::span<const Rule> rules : {elementwise_rules(), movement_rules(), row_rules(),
                                      product_rules(), position_rules(), image_rules()}) {
    const auto found = std::ranges::find(rules, op, &Rule::op);
    if (found != rules.end()) return &*found;
  }
  return nullptr;
}

/// A broken rule of einloom's ops is the node's fault, so the message loses the line that it names.
Tensor applied(const Rule& rule, Builder& builder, const Node& node,
               std::span<const Tensor> sources) {
  try {
    return rule.apply(Use(builder, node, sources));
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const std::string site = builder.located("");
    if (!message.starts_with(site)) throw;
    fail("{}: {}", node.op, message.substr(site.size()));
  }
}

}  // namespace

const Tensor& Use::operator[](std::size_t source) const {
  if (!has(source)) fail("{} lacks its source {}", node_.op, source);
  return sources_[source];
}

const Tensor& Use::indices(std::size_t source) const {
  require((*this)[source].dtype() == DType::i32, "integer indices");
  return sources_[source];
}

const Tensor& Use::like_result(std::size_t source) const {
  require((*this)[source].shape() == shape(), "sources of the result's shape");
  return sources_[source];
}

Tensor Use::filled(double value, const Shape& shape) const {
  return literal(builder_, value, {DType::f32, shape});
}

Tensor Use::counting(std::int64_t count, int axis, int rank) const {
  Shape lone(rank, 1);
  lone[axis] = count;
  return reshape(builder_.add(ir::Op::iota, {}, Type{DType::i32, {count}}), lone);
}

Tensor Use::constant(DType dtype, const Shape& shape, const std::vector<double>& values) const {
  auto array = std::make_shared<const Array>(Array::of(dtype, shape, values));
  return builder_.add(ir::Op::constant, {}, ir::Constant{std::move(array)});
}

void Use::require(bool holds, std::string_view what) const {
  if (!holds) fail("{} needs {}", node_.op, what);
}

std::int64_t Use::quotient(std::int64_t whole, std::int64_t part) const {
  if (whole == part) return 1;
  if (part <= 0 || whole % part != 0) {
    fail("{} needs the size {} to be a multiple of {}", node_.op, whole, part);
  }
  return whole / part;
}

Tensor Use::tiled(Tensor x, const Shape& shape) const {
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

bool has_rule(std::string_view op) { return find_rule(op) != nullptr; }

Tensor lift(Builder& builder, const Node& node, std::span<const Tensor> sources) {
  const Rule* rule = find_rule(node.op);
  if (rule == nullptr) fail("einloom has no rule for ggml's {}", node.op);
  const Call call(builder, node.op, Here::current());
  Tensor result = applied(*rule, builder, node, sources);
  if (result.shape() != node.type.shape) {
    fail("{} of these sources has the shape {}, not {}", node.op, to_text(result.shape()),
         to_text(node.type.shape));
  }
  return result.as(node.type.dtype);
}

}  // namespace einloom::lift
