// The graph: nodes are data, values are indices, and vector order is execution order.
#pragma once

#include <einloom/init.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/origin.h"
#include "ir/op.h"

namespace einloom::ir {

using NodeId = int;

struct Value {
  NodeId node = 0;
  int result = 0;
  bool operator==(const Value&) const = default;
};

struct Node {
  Op op = Op::input;
  std::vector<Value> inputs;
  Attributes attributes;
  std::vector<Type> results;
  OriginPtr origin;  // never part of equality

  template <class T>
  const T& get() const {
    return std::get<T>(attributes);
  }
  /// The type of the first result.
  const Type& type() const { return results.front(); }
  bool is(Scalar scalar) const { return op == Op::scalar && get<Scalar>() == scalar; }
};

/// Where an input's data comes from when the graph runs.
enum class Role {
  argument,    // passed to each call, in the order of declaration
  weight,      // looked up by name; training changes it
  state,       // looked up by name; only the graph's own updates change it
  random_key,  // i32[2]: the low and high half of a key that changes with every step
};

struct Input {
  Role role = Role::argument;
  std::string name;
  Type type;
  Init init;  // for a weight or state that does not exist yet
};

/// After a run, the input holds `value`. Every node sees the old contents.
struct Update {
  int input = 0;
  Value value;
};

/// A pure function from inputs to outputs and updates. Passes keep `inputs` as it is, even where
/// no node reads one.
struct Graph {
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Value> outputs;
  std::vector<Update> updates;

  /// Appends a node with the result types that its rule gives. Throws `RuleViolation`.
  NodeId add(Op op, std::vector<Value> operands, Attributes attributes, OriginPtr origin);

  /// Takes the inputs, outputs and updates of the graph that this one is a rewrite of.
  void adopt_interface(const Graph& old, const std::function<Value(Value)>& translate);

  const Node& producer(Value value) const { return nodes[value.node]; }
  const Type& type(Value value) const { return nodes[value.node].results[value.result]; }
  /// The outputs, then the updates' values.
  std::vector<Value> roots() const;
};

/// For each node, whether any of `roots` depends on it.
std::vector<bool> needed_by(const Graph& graph, std::span<const Value> roots);

/// Checks order and types. Throws an `InternalError` that names `pass` as the culprit.
void verify(const Graph& graph, std::string_view pass);

}  // namespace einloom::ir
