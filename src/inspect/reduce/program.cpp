#include "inspect/reduce/program.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ggml_ops/nodes.h"
#include "inspect/reduce/literals.h"
#include "inspect/reduce/program_parts.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

/// What a back end may add to the last tensor of a block.
constexpr std::int64_t padding_bytes = 4096;

/// An op whose constructor takes just its sources, and perhaps an epsilon.
struct Constructor {
  std::string_view op;
  bool has_epsilon = false;
  /// Its result is f32, and not of its first source's type.
  bool widens = false;
};

constexpr Constructor constructors[] = {{"ADD"},
                                        {"SUB"},
                                        {"MUL"},
                                        {"DIV"},
                                        {"SQR"},
                                        {"SQRT"},
                                        {"LOG"},
                                        {"SIN"},
                                        {"COS"},
                                        {"SUM"},
                                        {"SUM_ROWS"},
                                        {"SILU_BACK"},
                                        {"UNARY"},
                                        {"NORM", true},
                                        {"RMS_NORM", true},
                                        {"L2_NORM", true},
                                        {"RMS_NORM_BACK", true},
                                        {"MUL_MAT", false, true},
                                        {"MUL_MAT_ID", false, true},
                                        {"OUT_PROD", false, true}};

std::string variable(int tensor) { return tensor == none ? "nullptr" : fmt::format("t{}", tensor); }

std::string variables(const std::vector<int>& tensors) {
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), variable);
  return fmt::to_string(fmt::join(names, ", "));
}

/// Empty unless ggml's own constructor makes exactly this node.
std::string constructor_call(const capture::GraphRecord& graph, const TensorRecord& tensor) {
  const Constructor* constructor = std::ranges::find(constructors, tensor.op, &Constructor::op);
  if (constructor == std::end(constructors) || tensor.view_source != none ||
      tensor.nb != dense_strides(tensor))
    return "";
  const auto unexplained =
      std::span(tensor.op_params).subspan(tensor.op == "UNARY" || constructor->has_epsilon ? 1 : 0);
  const bool has_usual_type =
      tensor.type == (constructor->widens ? "f32" : graph.tensors[tensor.sources[0]].type);
  if (!has_usual_type || std::ranges::count(unexplained, 0) != std::ssize(unexplained) ||
      tensor.function == "XIELU")
    return "";
  const std::string epsilon =
      constructor->has_epsilon ? ", " + c_literal(std::bit_cast<float>(tensor.op_params[0])) : "";
  return fmt::format("ggml_{}(ctx, {}{})", lower_case(op_description(tensor)),
                     variables(tensor.sources), epsilon);
}

class ProgramWriter {
 public:
  ProgramWriter(const Case& known, const std::string& device)
      : known_(known),
        excerpt_(known.excerpt),
        tensors_(known.excerpt.graph.tensors),
        device_(device),
        defined_(tensors_.size()) {}

  std::string text(const Expectation& expected, double time_limit) && {
    line("ggml_backend_t backend = open_backend(argc > 1 ? argv[1] : {}, {});",
         string_literal(device_), std::clamp(excerpt_.graph.threads, 1, most_threads));
    line("const size_t room = {};", tensors_.size() + 1);
    line(
        "const size_t size = room * ggml_tensor_overhead() + 2 * ggml_graph_overhead_custom(room, "
        "false);");
    line("ggml_context* ctx = ggml_init({{size, nullptr, true}});\n");
    for (const capture::NodeRecord& node : excerpt_.graph.nodes) define(node.tensor);
    build_graph();
    allocate();
    fill();
    const bool hangs = known_.failure.symptom == Symptom::hang;
    if (hangs) line("alarm({});  // the fault is a hang", static_cast<int>(std::ceil(time_limit)));
    compute();
    line("const Bytes expected = {};", bytes_literal(expected.values));
    line("const Bytes allowed = {};", bytes_literal(expected.allowed));
    line("return judge({}, expected, allowed);",
         variable(excerpt_.graph.nodes[known_.failure.node].tensor));
    return fmt::format("{}{}{}{}{}\nint main(int argc, char** argv) {{\n{}}}\n", heading(),
                       program_parts::headers, hangs ? "\n#include <unistd.h>\n" : "",
                       program_parts::basics, fmt::join(parts_, ""), body_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    body_ += "  " + fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  std::string heading() const {
    return fmt::format(
        "// Shows a fault in ggml's {}, and exits with a status other than 0 while it exists.\n//\n"
        "//   c++ -std=c++17 repro.cpp -lggml -lggml-base -o repro && ./repro [DEVICE]\n//\n"
        "// The case is in `main`. Status 2 means that it could not run.\n",
        op_description(excerpt_.result(known_.failure.node)));
  }

  void define(int index) {
    if (index == none || defined_[index]) return;
    defined_[index] = true;
    const TensorRecord& tensor = tensors_[index];
    define(tensor.view_source);
    for (const int source : tensor.sources) define(source);
    const std::string name = variable(index);
    if (const std::string call = constructor_call(excerpt_.graph, tensor); !call.empty()) {
      line("ggml_tensor* {} = {};  // {}", name, call, type_text(tensor));
    } else {
      line("ggml_tensor* {} = ggml_new_tensor_4d(ctx, GGML_TYPE_{}, {});", name,
           upper_case(tensor.type), fmt::join(tensor.ne, ", "));
      if (tensor.view_source != none || tensor.nb != dense_strides(tensor)) {
        parts_.insert(program_parts::views);
        line("view({}, {}, {}, {{{}}});", name, variable(tensor.view_source),
             offset_in_owner(tensor), fmt::join(tensor.nb, ", "));
      }
      if (tensor.op != "NONE") make_op(index);
    }
    if (!tensor.name.empty()) line("ggml_set_name({}, {});", name, string_literal(tensor.name));
    if ((tensor.flags & GGML_TENSOR_FLAG_OUTPUT) != 0)
      line("{}->flags |= GGML_TENSOR_FLAG_OUTPUT;", name);
  }

  void make_op(int index) {
    const TensorRecord& tensor = tensors_[index];
    std::vector<std::string> words(tensor.op_params.size());
    std::ranges::transform(tensor.op_params, words.begin(),
                           [](std::int32_t word) { return fmt::to_string(word); });
    if (tensor.op == "UNARY" || tensor.op == "GLU")
      words[0] = fmt::format("GGML_{}_OP_{}", tensor.op, tensor.function);
    while (!words.empty() && words.back() == "0") words.pop_back();
    parts_.insert(program_parts::ops);
    const std::string named =
        ggml_ops::parameters_text(tensor, ggml_ops::parse_version(excerpt_.graph.ggml_version));
    if (!named.empty()) line("// {}", named);
    line("make_op({}, GGML_OP_{}, {{{}}}, {{{}}});", variable(index), tensor.op,
         variables(tensor.sources), fmt::join(words, ", "));
  }

  void build_graph() {
    body_ += '\n';
    line("ggml_cgraph* graph = ggml_new_graph_custom(ctx, room, false);");
    for (const capture::NodeRecord& node : excerpt_.graph.nodes) {
      line("ggml_build_forward_expand(graph, {});", variable(node.tensor));
      if (computes_nothing(tensors_[node.tensor])) continue;
      line("require(ggml_backend_supports_op(backend, {}), \"the device does not support this\");",
           variable(node.tensor));
    }
    if (!known_.conditions.fused || !known_.conditions.reuses_memory) return;
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      if (!was_computed(tensors_[index])) continue;
      line("{}->op = GGML_OP_RESHAPE;  // it was no leaf, which a check for overlaps may ask",
           variable(index));
    }
  }

  void allocate() {
    body_ += '\n';
    const MemoryLayout layout =
        known_.conditions.reuses_memory ? recorded_layout(excerpt_, device_) : MemoryLayout();
    for (std::size_t block = 0; block < layout.block_sizes.size(); ++block) {
      parts_.insert(program_parts::places);
      line("// These tensors share memory as they did in the program.");
      line("ggml_backend_buffer_t block{} = ggml_backend_alloc_buffer(backend, {});", block,
           layout.block_sizes[block] + padding_bytes);
    }
    for (const auto& [tensor, block, offset] : layout.placements)
      line("place({}, block{}, {});", variable(tensor), block, offset);
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      const int buffer = tensors_[index].buffer;
      if (buffer == none || !excerpt_.graph.buffers[buffer].repacked || !excerpt_.inputs[index])
        continue;
      parts_.insert(program_parts::repacking);
      line("repack(backend, {}, {});", variable(index),
           string_literal(excerpt_.graph.buffers[buffer].name));
    }
    if (!layout.placements.empty())
      line("ggml_new_tensor_1d(ctx, GGML_TYPE_I8, 1);  // so that something is left to allocate");
    line(
        "require(ggml_backend_alloc_ctx_tensors(ctx, backend) != nullptr, \"too little memory\");");
  }

  void fill() {
    for (const int node : excerpt_.computing_nodes()) {
      if (excerpt_.result(node).view_source == none)
        line("poison({});", variable(excerpt_.graph.nodes[node].tensor));
    }
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      if (!excerpt_.inputs[index] || element_count(tensors_[index]) == 0) continue;
      line("fill({}, {});", variable(index),
           bytes_literal(tensors_[index], excerpt_.inputs[index]()));
    }
    body_ += '\n';
  }

  void compute() {
    if (known_.conditions.fused || excerpt_.graph.nodes.size() == 1)
      return line("compute(backend, graph);");
    parts_.insert(program_parts::stepping);
    line("compute_one_by_one(backend, graph, ggml_new_graph_custom(ctx, room, false));");
  }

  const Case& known_;
  const Excerpt& excerpt_;
  const std::vector<TensorRecord>& tensors_;
  const std::string& device_;
  std::vector<bool> defined_;
  std::set<std::string_view> parts_;
  std::string body_;
};

}  // namespace

std::string to_program(const Case& known, const Expectation& expected, const std::string& device,
                       double time_limit) {
  // Ops, functions and types become code, so each must be one of ggml's.
  for (const TensorRecord& tensor : known.excerpt.graph.tensors) {
    const ggml_ops::Op* op = ggml_ops::find_op(op_description(tensor));
    if (op == nullptr || op->family() != tensor.op || !find_type(tensor))
      fail("ggml has no op {:?} of the type {:?}", op_description(tensor), tensor.type);
  }
  return ProgramWriter(known, device).text(expected, time_limit);
}

}  // namespace einloom::inspect
