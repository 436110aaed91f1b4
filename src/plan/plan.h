// A graph as a list of fused loops and library calls over strided buffers.
#pragma once

#include <variant>

#include "ir/graph.h"
#include "plan/view.h"

namespace einloom::plan {

struct Buffer {
  enum class Kind {
    input,      // Graph::inputs[index]
    output,     // Graph::outputs[index]
    update,     // the next value of input `index`; none are left in a finished plan
    temporary,  // in the arena, at `arena_offset`
    constant,   // `array`
    literal,    // no memory: every element is `fill`. Only loops read it.
    counter,    // no memory: element i is i. Only loops read it.
  };

  Kind kind = Kind::temporary;
  DType dtype = DType::f32;
  std::int64_t elements = 0;
  int index = 0;
  double fill = 0;
  std::shared_ptr<const Array> array;
  std::size_t arena_offset = 0;

  bool has_memory() const { return kind != Kind::literal && kind != Kind::counter; }
  std::size_t bytes() const { return Type{dtype, {elements}}.bytes(); }
};

/// One line of a loop's body, which is in single-assignment form.
struct Instruction {
  enum class Kind {
    load,        // from `access`
    scalar,      // `scalar` of the operands
    cast,        // the operand as `dtype`
    reduce,      // `combine` over the operand's row, which every point of the row then sees
    store,       // the operand to `access`
    accumulate,  // `access` receives `combine` of all the points that map to each element
  };

  Kind kind = Kind::load;
  DType dtype = DType::f32;
  std::vector<int> operands;  // earlier instructions
  Access access;              // with a stride for each axis of the loop's domain
  ir::Scalar scalar = ir::Scalar::add;
  ir::Combine combine = ir::Combine::sum;

  bool writes() const { return kind == Kind::store || kind == Kind::accumulate; }
  bool has_access() const { return kind == Kind::load || writes(); }
};

/// A body that runs at every point of a domain. If it loads from a buffer that it also stores to,
/// both use the same access and the load sees the old value.
struct Loop {
  Shape domain;
  /// A row is this many consecutive points: some trailing axes. 1 if nothing is `reduce`d.
  std::int64_t row_length = 1;
  std::vector<Instruction> body;
};

/// A node that a target has a kernel for. Results are dense. The inputs have memory, and:
/// - `matmul`: each matrix is row-major or column-major, perhaps with gaps between its lines.
///   So is each matrix of the weight of `expert_matmul`. With `PlanOptions::joins_low_rank`, two
///   further inputs are those of a product that is added.
/// - `gather`, `scatter`, attention, experts and recurrences: the last axis of each other operand
///   is contiguous. `scatter` works in place, on its result, and has only indices and updates as
///   inputs.
/// - convolution and pooling: images are dense and channels-last, weights dense and row-major.
/// - any other: dense and row-major. The result of `argsort` may show only the start of each row;
///   the rest is there to work in.
struct Call {
  ir::Op op = ir::Op::matmul;
  ir::Attributes attributes;
  std::vector<View> inputs, results;
  /// Only with `PlanOptions::encoded_operands`: ggml's name ("q4_K", "f16") for the format of the
  /// second operand of a product or the table of a `gather`, which the kernel must decode. That
  /// view counts values, not bytes, and its contiguous runs are whole blocks. Empty for none.
  std::string encoding;
};

struct Step {
  std::variant<Loop, Call> work;
  std::vector<OriginPtr> origins;  // of the nodes in it
  bool waits = false;  // for the stages: it reads through a `barrier`, and must not move up
  /// Only with `PlanOptions::epilogues`: this loop may run on the rows or images that the call
  /// before it has completed, while the rest are being computed. Point i reads in the row of
  /// element i.
  bool is_epilogue = false;

  const Loop* loop() const { return std::get_if<Loop>(&work); }
  std::vector<BufferId> reads() const;
  std::vector<BufferId> writes() const;
};

struct Plan {
  std::vector<Buffer> buffers;  // the first are the inputs of the graph, in order
  std::vector<Step> steps;      // in execution order
  std::size_t arena_bytes = 0;
};

struct PlanOptions {
  /// Whether products and gathers can read a quantized or half-precision input as it is. If not,
  /// it is decoded anew before each of them, so that only one is held decoded at a time. Also
  /// whether the keys and values of `attention` may be in half precision.
  bool encoded_operands = false;
  /// Whether to bring loops together with the calls whose results they read, and mark them.
  bool epilogues = false;
  /// Whether a product with an encoded operand can add a product of low rank, as an adapter's.
  bool joins_low_rank = false;
};

/// The depth of such a product is at most this.
inline constexpr std::int64_t most_joined_rank = 64;

/// The plan for a simplified graph. Each composite in it becomes a `Call`.
Plan make_plan(const ir::Graph& graph, const PlanOptions& options = {});

/// The work, then the sites and groups that it comes from.
std::string to_text(const Step& step);
/// The number of steps and the arena's size.
std::string summary(const Plan& plan);
/// A line for each step, then the summary.
std::string to_text(const Plan& plan);

}  // namespace einloom::plan
