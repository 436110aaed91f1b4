// An exported function as ggml nodes, at given sizes.
#pragma once

#include <ggml.h>

#include "capture/records.h"
#include "export/indices.h"
#include "export/tensors.h"

namespace einloom::exporting {

struct NodeList {
  /// What a tensor of `graph` is.
  struct Role {
    enum class Kind { node, argument, stored };
    Kind kind = Kind::node;
    int index = 0;  // of the argument, or among the stored tensors
    bool operator==(const Role&) const = default;
  };
  struct Update {
    int state = 0;  // among the stored tensors
    int tensor = 0;
    OriginPtr origin;
  };

  /// The tensors, in an order that runs.
  capture::GraphRecord graph;
  std::vector<Role> roles;
  std::vector<OriginPtr> origins;
  /// The function's results, and then the counts of `checks`.
  std::vector<int> outputs;
  std::vector<Type> result_types;
  std::vector<Update> updates;
  IndexChecks checks;
};

/// Throws `error`, and adds that the function may not be meant for these sizes.
[[noreturn]] void fail_at_sizes(const Error& error, const Signature& signature,
                                const AxisSizes& sizes);

/// One function, which it traces and lowers at any sizes.
class FunctionLowering {
 public:
  /// What is the same at all of `samples` does not depend on the sizes. It joins `tensors`.
  FunctionLowering(const Signature& signature, const SourceModel& source, StoredTensors& tensors,
                   std::span<const AxisSizes> samples);

  const Signature& signature() const { return signature_; }
  /// `types` are those of the stored tensors. Nothing if it needs another at these sizes. Throws if
  /// it cannot be traced there, or needs a custom op.
  std::optional<NodeList> nodes_at(const AxisSizes& sizes, std::span<const ggml_type> types);
  /// The same for two sizes if the user's code computes with the same calls at both.
  std::uint64_t calls_at(const AxisSizes& sizes) { return lowered_at(sizes).calls; }

 private:
  struct Lowered {
    ir::Graph graph;
    IndexChecks checks;
    std::uint64_t calls = 0;
  };

  const Lowered& lowered_at(const AxisSizes& sizes);

  const Signature& signature_;
  const SourceModel& source_;
  StoredTensors& tensors_;
  AxisSizes ordinary_;  // at which a custom op is not the fault of a size
  NodeKeys storable_;
  std::map<AxisSizes, Lowered> lowered_;
};

}  // namespace einloom::exporting
