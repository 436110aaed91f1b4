// What a capture holds: ggml graphs as generic records, with ops and types by name.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace einloom::capture {

/// Names the bytes of a tensor at one moment: `span_bytes` of them from its first element on, gaps
/// between strided elements included. Equal ids mean equal bytes.
using ValueId = std::int64_t;
inline constexpr ValueId no_value = 0;

/// In place of an index.
inline constexpr int none = -1;

inline constexpr int max_sources = 10;
/// The most bytes that one tensor may span.
inline constexpr std::int64_t max_span_bytes = std::int64_t{1} << 36;

/// One call on a stack. What is not known is empty or 0.
struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  /// For a frame from a backtrace: the executable or library, and the address in that file.
  std::string module;
  std::int64_t address = 0;

  bool operator==(const Frame&) const = default;
};

/// A block of a device's memory.
struct BufferRecord {
  /// As "CPU", "CPU_Mapped", "CPU_REPACK" or "Vulkan0"; "host" for a context's own memory.
  std::string name;
  std::int64_t size = 0;
  bool holds_weights = false;
  /// The back end keeps the bytes in an order of its own. Values are in the type's plain order.
  bool repacked = false;

  bool operator==(const BufferRecord&) const = default;
};

/// A `ggml_tensor`. Indices refer to the vectors of its `GraphRecord`.
struct TensorRecord {
  std::string name;  // not unique
  /// As `ggml_op_name` gives it. "NONE" for every tensor that is no node of this graph.
  std::string op = "NONE";
  /// For UNARY and GLU, the function that `op_params[0]` selects, as "SILU" or "SWIGLU".
  std::string function;
  /// As `ggml_type_name` gives it, with the elements and the bytes in one block of it.
  std::string type = "f32";
  std::int64_t block_elements = 1;
  std::int64_t block_bytes = 4;
  std::array<std::int64_t, 4> ne{};
  std::array<std::int64_t, 4> nb{};
  /// Zero for custom ops, whose parameters are pointers.
  std::array<std::int32_t, 16> op_params{};
  std::int32_t flags = 0;
  /// `src`, without its trailing nulls; `none` for any other null. The CPY that `ggml_cast` makes
  /// is its own second source.
  std::vector<int> sources;
  /// The tensor that owns the memory, which is itself no view.
  int view_source = none;
  std::int64_t view_offset = 0;
  /// Where the first element lay. `none` if the tensor had no memory, or that is not known.
  int buffer = none;
  std::int64_t buffer_offset = 0;
  /// For the copy that a scheduler made of another device's node: that node's tensor.
  int copy_of = none;
  /// For a tensor that is no node: its bytes before the graph ran, or a copy's at its first use.
  ValueId initial = no_value;
  int stack = none;
  std::vector<std::string> groups;  // outermost first

  bool operator==(const TensorRecord&) const = default;
};

enum class NodeState {
  not_reached,
  skipped,  ///< the program switched it off, by leaving out the COMPUTE flag
  started,  ///< has its inputs and no output: the graph ended inside it
  finished,
  left_out,  ///< it ran, and the user chose not to record its values
};

/// One step of a graph. A value is `no_value` if its tensor is empty or could not be read.
struct NodeRecord {
  int tensor = none;
  std::string device;  // the back end's name, as "CPU", "BLAS" or "Vulkan0"
  NodeState state = NodeState::not_reached;
  /// Each source just before the node ran; as long as `sources`. All absent for a recorded view.
  std::vector<ValueId> inputs;
  /// For a node that computes into a view, and so may write only a part: its bytes before.
  ValueId before = no_value;
  ValueId output = no_value;
  /// Why a value is absent or may be stale, as a sentence for the user. Usually empty.
  std::string note;

  bool operator==(const NodeRecord&) const = default;
};

enum class Outcome {
  completed,
  failed,   ///< ggml returned an error, or the program's callback stopped the graph
  crashed,  ///< the program ended inside the graph; a node is `started` if it was inside one
  cut_off,  ///< recording stopped: the size limit, a full disk, or the recorder was killed
};

/// A file with code of ggml, as a process had it loaded.
struct Library {
  std::string name;  // without its folder
  /// In hexadecimal: the linker's build id, or if the file has none, a hash of its machine code.
  std::string build_id;

  bool operator==(const Library&) const = default;
};

/// One compute of one graph.
struct GraphRecord {
  /// How many graphs the program had computed before. It identifies the graph.
  std::int64_t number = 0;
  /// The function that the program called, as "ggml_backend_sched_graph_compute_async".
  std::string entry;
  /// Of the CPU back end; 0 if there was none, or it is not known.
  int threads = 0;
  /// Empty where ggml is too old to say.
  std::string ggml_version;
  std::string ggml_commit;
  /// Whether that ggml sets GGML_TENSOR_FLAG_COMPUTE, which its version does not tell.
  bool has_compute_flag = false;
  Outcome outcome = Outcome::completed;
  /// A node's sources are earlier nodes, itself, or tensors that are no nodes.
  std::vector<TensorRecord> tensors;
  std::vector<NodeRecord> nodes;  // in the order in which they ran
  std::vector<BufferRecord> buffers;
  /// Where tensors were made: the call of ggml's constructor, then its callers.
  std::vector<std::vector<Frame>> stacks;
  /// The one with ggml's core comes first. Empty in a capture of version 1.
  std::vector<Library> libraries;

  bool operator==(const GraphRecord&) const = default;
};

/// A GGUF file that has weights which the capture does not repeat.
struct ModelFile {
  std::string name;  // without its folder
  std::int64_t size = 0;
  /// XXH128 of the whole file, in hexadecimal.
  std::string checksum;

  bool operator==(const ModelFile&) const = default;
};

/// What holds for a whole capture.
struct RunRecord {
  /// As "einloom 0.1.0" or "moshi.cpp".
  std::string writer;
  /// As `public_command` leaves it.
  std::vector<std::string> command;
  /// As "exited with status 0" or "was killed by signal 11 (Segmentation fault)". May be empty.
  std::string ending;
  /// How many graphs the program computed, recorded or not.
  std::int64_t graphs_seen = 0;
  /// What the user should know about the capture, each a sentence.
  std::vector<std::string> notes;
  std::vector<ModelFile> model_files;

  bool operator==(const RunRecord&) const = default;
};

std::int64_t element_count(const TensorRecord& tensor);

/// As `ggml_nbytes`: from the first byte of the first element to the last byte of the last.
std::int64_t span_bytes(const TensorRecord& tensor);

/// The strides of a contiguous tensor of that type and shape.
std::array<std::int64_t, 4> dense_strides(const TensorRecord& tensor);

/// The elements of a value without its gaps, in logical order: `ne[0]` runs fastest.
std::vector<std::byte> gather(const TensorRecord& tensor, std::span<const std::byte> value);

/// Writes elements that are in logical order to their places in `value`.
void scatter(const TensorRecord& tensor, std::span<const std::byte> dense,
             std::span<std::byte> value);

/// True for NONE, VIEW, RESHAPE, PERMUTE, TRANSPOSE and SLEEP, which write nothing.
bool computes_nothing(const TensorRecord& tensor);

/// True for MAP_CUSTOM1, CUSTOM and their like, which can never be replayed.
bool is_custom(const TensorRecord& tensor);

/// As `ggml_op_desc`: the function of a UNARY or GLU node, else the op.
const std::string& op_description(const TensorRecord& tensor);

/// As "f32[64 3]": `ne` in ggml's order, without trailing ones.
std::string type_text(const TensorRecord& tensor);

/// As "model.cpp:41", or the function's name if there is no line. Empty if nothing is known.
std::string site_text(const GraphRecord& graph, const TensorRecord& tensor);

/// As "layer 3/attention".
std::string group_text(const TensorRecord& tensor);

}  // namespace einloom::capture
