// Plain ggml graphs for the tests of `check`, and ways to spoil their captures.
#pragma once

#include <ggml-cpp.h>

#include <functional>

#include "capture/reader.h"
#include "capture/writer.h"
#include "inspect/referee/view.h"

namespace einloom::testing {

inline constexpr ggml_type f32 = GGML_TYPE_F32;
inline constexpr ggml_type f16 = GGML_TYPE_F16;
inline constexpr ggml_type i32 = GGML_TYPE_I32;

/// A graph under construction, in host memory. Sizes are in ggml's order.
class Scene {
 public:
  Scene();

  /// Passes for the context in ggml's constructors.
  operator ggml_context*() const { return context_.get(); }

  /// Seeded and uniform between `low` and `high`, then rounded or quantized to `type`.
  ggml_tensor* reals(Shape ne, ggml_type type = GGML_TYPE_F32, double low = -2, double high = 2);
  ggml_tensor* positives(Shape ne) { return reals(std::move(ne), GGML_TYPE_F32, 0.1, 3); }
  /// With these elements, repeated as needed.
  ggml_tensor* listed(Shape ne, ggml_type type, const std::vector<double>& values);
  /// Seeded bytes, from which no two make an f16 that is not finite.
  ggml_tensor* arbitrary_blocks(const Shape& ne, ggml_type type);

  /// Makes `result` part of the graph.
  ggml_tensor* add(ggml_tensor* result);
  void add(std::initializer_list<ggml_tensor*> results);

  /// Lets the results reuse memory, as ggml's allocator does in a program.
  void reuse_memory();

  ggml_cgraph* graph() const { return graph_; }

  /// Computes the graph on the CPU and records it. Returns `path`.
  std::string capture(const std::string& path, int threads = 1) const;

 private:
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  ggml_gallocr_ptr allocator_;
  std::uint64_t drawn_ = 0;
};

/// A graph of a capture, to be changed and saved under another name.
class Forgery {
 public:
  Forgery(const std::string& original, const std::string& path, std::int64_t number = 0);

  capture::GraphRecord graph;
  capture::RunRecord run;

  capture::TensorRecord& result(int node) { return graph.tensors[graph.nodes[node].tensor]; }
  capture::TensorRecord& source(int node, int index) {
    return graph.tensors[result(node).sources[index]];
  }
  /// Changes an element of a node's result. Later nodes keep the inputs that they had.
  void set_result(int node, const inspect::Index& place, double value);
  void set_source(int node, int index, const inspect::Index& place, double value);
  /// Spoils one element of a node's result: by its last bit where the op only moves data, and
  /// otherwise by a fifth of the largest magnitude. Returns its place.
  inspect::Index plant_error(int node, std::uint64_t seed);

  /// Returns the path.
  std::string save();

 private:
  void change(capture::ValueId& id, const capture::TensorRecord& tensor,
              const inspect::Index& place, const std::function<void(std::byte*)>& edit);

  capture::Reader reader_;
  std::string path_;
  /// By the negative ids that stand for them until `save`.
  std::vector<inspect::Bytes> changed_;
};

/// Whether this ggml's RMS_NORM_BACK goes wrong when it writes over its gradient, as 0.12's does.
bool rms_norm_back_needs_own_memory();

/// Graphs that together hold every op with a rule, in its modes, types and layouts.
struct OpFamily {
  const char* name;
  void (*build)(Scene& scene);
};
std::span<const OpFamily> op_families();

}  // namespace einloom::testing
