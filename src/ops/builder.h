// The graph under construction, behind `Trace` and `Tensor`.
#pragma once

#include <einloom/trace.h>

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "ir/graph.h"
#include "ops/fingerprint.h"

namespace einloom {

class Adapters;

/// How a named tensor that already exists is stored.
struct Stored {
  Type type;                               // u8 rows of blocks, if quantized
  std::optional<ir::Quantized> quantized;  // the values that the blocks stand for

  Type value_type() const { return quantized ? Type{DType::f32, quantized->shape} : type; }
};

struct TraceOptions {
  bool training = false;
  /// Finds the weights and state that exist already. Without it, none do.
  std::function<std::optional<Stored>(const std::string& name)> find;
  /// Null unless weights are adapted (ops/adapters.h). It serves one trace.
  std::shared_ptr<Adapters> adapters;
};

/// A weight or state, as the traced function received it.
struct Declared {
  int input = 0;  // into Graph::inputs
  Tensor tensor;
};

namespace detail {

class Builder : public std::enable_shared_from_this<Builder> {
 public:
  /// Use `std::make_shared`: tensors keep their builder alive.
  explicit Builder(TraceOptions options = {}) : options_(std::move(options)) {}

  /// What a model function gets, to add to this.
  Trace trace() { return Trace(shared_from_this()); }

  /// The builder of a defined tensor.
  static Builder& of(const Tensor& tensor);
  /// Throws, at the current site, unless `tensor` belongs to this trace.
  ir::Value value(const Tensor& tensor) const;
  Tensor tensor(ir::Value value);
  std::uint64_t fingerprint_of(const Tensor& tensor) const;

  /// Appends a node at the current origin. A broken rule is an `Error` at that origin.
  std::vector<Tensor> add_all(ir::Op op, std::span<const Tensor> inputs, ir::Attributes attributes);
  /// The same, giving the first result.
  Tensor add(ir::Op op, std::initializer_list<Tensor> inputs, ir::Attributes attributes = {});
  /// Appends a copy of `graph` at the current origin, and gives its outputs. Its inputs are all
  /// arguments, of the types that `arguments` have.
  std::vector<Tensor> add_graph(const ir::Graph& graph, std::span<const Tensor> arguments);

  /// The next argument of the graph. u8 arrives as i32; i64 must be converted beforehand.
  Tensor argument(const Type& type);
  /// The weight or state with this full name, declared on first use.
  Tensor declare(ir::Role role, const std::string& name, const Type& type, Init init);
  /// Whether the trace has `Weights`, and they lack this name.
  bool would_create(const std::string& name) const { return options_.find && !options_.find(name); }
  /// By name, so in an order that does not depend on the model's code.
  std::vector<Declared> declared();
  void update(const Tensor& current, const Tensor& next);
  /// Whether `tensor` is what `Trace::state` returned.
  bool is_state(const Tensor& tensor) const;
  /// The value that the updates so far give a state. Any other tensor comes back as it is.
  Tensor latest(const Tensor& tensor);
  /// As `update`, but in place of an earlier update of `state`, if there is one.
  void update_again(const Tensor& state, const Tensor& next);
  Tensor random_uniform(const Shape& shape);

  /// The finished graph. Tensors of this trace can no longer be operands.
  ir::Graph finish(std::span<const Tensor> outputs);

  const ir::Graph& graph() const { return graph_; }
  const OriginPtr& origin() const { return origin_; }
  bool training() const { return options_.training; }
  Adapters* adapters() const { return options_.adapters.get(); }

  void open_group(std::string name) { groups_.push_back(std::move(name)); }
  void close_group() { groups_.pop_back(); }
  /// `name` behind the names of the open groups.
  std::string qualified(std::string_view name) const;

  /// `message` behind the current site, group and call: "model.cpp:41 (block.3): dot: ...".
  std::string located(std::string_view message) const;

 private:
  friend class Call;
  friend class OriginScope;

  void check_open() const;
  Tensor input(ir::Input input);
  /// Which of the graph's inputs `tensor` is, or -1.
  int input_index(const Tensor& tensor) const;
  ir::NodeId append(ir::Op op, std::span<const Tensor> inputs, ir::Attributes attributes);
  // Tensors point at their builder, so it keeps values, not tensors.
  struct Entry {
    int input = 0;
    ir::Value value;
  };

  TraceOptions options_;
  ir::Graph graph_;
  std::map<std::string, Entry> entries_;
  std::map<ir::NodeId, std::size_t> result_numbers_;
  std::vector<std::string> groups_;
  OriginPtr origin_;  // set while a library call is under way
  std::optional<ir::Value> random_key_;
  int random_streams_ = 0;
  bool finished_ = false;
};

/// Gives the nodes added while it lives an existing origin, as passes need.
class OriginScope {
 public:
  OriginScope(Builder& builder, OriginPtr origin)
      : builder_(builder), outer_(std::exchange(builder.origin_, std::move(origin))) {}
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope() { builder_.origin_ = std::move(outer_); }

 private:
  Builder& builder_;
  OriginPtr outer_;
};

/// Opens every public op. The outermost call pins the site of all nodes added within it, so ops
/// are written with each other and pass no locations around.
class Call {
 public:
  /// `arguments` are all else that decides the result, for its fingerprint.
  template <class... Arguments>
  Call(Builder& builder, std::string_view name, Here here, const Arguments&... arguments)
      : builder_(builder), outermost_(!builder.origin_) {
    if (outermost_) open(name, here, Fingerprint(name, arguments...));
  }
  /// Throws if `operand` is not defined.
  template <class... Arguments>
  Call(const Tensor& operand, std::string_view name, Here here, const Arguments&... arguments)
      : Call(builder_of(operand, name, here), name, here, operand, arguments...) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  Builder& builder() const { return builder_; }

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    throw_error(fmt::vformat(format.get(), fmt::make_format_args(args...)));
  }

  /// Throws unless `operand` is a tensor of this trace.
  void check(const Tensor& operand) const { builder_.value(operand); }
  /// `axis` of `x`, counted from the front.
  int axis(const Tensor& x, std::int64_t axis) const;
  /// Distinct axes of `x`, counted from the front, in the order given.
  std::vector<int> axes(const Tensor& x, const Axes& axes) const;

  /// The results of a call that has several, each with a fingerprint of its own.
  std::vector<Tensor> numbered(std::vector<Tensor> results) const;

 private:
  static Builder& builder_of(const Tensor& operand, std::string_view name, Here here);
  void open(std::string_view name, Here here, const Fingerprint& fingerprint);
  [[noreturn]] void throw_error(std::string_view message) const;

  Builder& builder_;
  bool outermost_;
};

}  // namespace detail

using detail::Builder;
using detail::Call;
using detail::OriginScope;

const Type& type_of(const Tensor& tensor);
/// As "f32[32 768]".
std::string to_text(const Tensor& tensor);

}  // namespace einloom
