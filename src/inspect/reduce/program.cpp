#include "inspect/reduce/program.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "ggml_ops/printer.h"
#include "ggml_ops/table.h"
#include "inspect/reduce/literals.h"
#include "inspect/reduce/program_parts.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

/// What a back end may add to the last tensor of a block.
constexpr std::int64_t padding_bytes = 4096;

class ProgramWriter {
 public:
  ProgramWriter(const Case& known, const std::string& device)
      : known_(known),
        excerpt_(known.excerpt),
        tensors_(known.excerpt.graph.tensors),
        device_(device),
        defined_(tensors_.size()) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) names_.push_back(fmt::format("t{}", i));
  }

  std::string text(const Expectation& expected, double time_limit) && {
    line("ggml_backend_t backend = open_backend(argc > 1 ? argv[1] : {}, {});",
         string_literal(device_), std::clamp(excerpt_.graph.threads, 1, most_threads));
    line("const size_t room = {};", 2 * tensors_.size() + 1);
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
         names_[excerpt_.graph.nodes[known_.failure.node].tensor]);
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
    const std::string& name = names_[index];
    body_ += ggml_ops::c_definition(excerpt_.graph, index, names_, false);
    if (!tensor.name.empty()) line("ggml_set_name({}, {});", name, string_literal(tensor.name));
    if ((tensor.flags & GGML_TENSOR_FLAG_OUTPUT) != 0)
      line("{}->flags |= GGML_TENSOR_FLAG_OUTPUT;", name);
  }

  void build_graph() {
    body_ += '\n';
    line("ggml_cgraph* graph = ggml_new_graph_custom(ctx, room, false);");
    for (const capture::NodeRecord& node : excerpt_.graph.nodes) {
      line("ggml_build_forward_expand(graph, {});", names_[node.tensor]);
      if (computes_nothing(tensors_[node.tensor])) continue;
      line("require(ggml_backend_supports_op(backend, {}), \"the device does not support this\");",
           names_[node.tensor]);
    }
    if (!known_.conditions.fused || !known_.conditions.reuses_memory) return;
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      if (!was_computed(tensors_[index])) continue;
      line("{}->op = GGML_OP_RESHAPE;  // it was no leaf, which a check for overlaps may ask",
           names_[index]);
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
      line("place({}, block{}, {});", names_[tensor], block, offset);
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      const int buffer = tensors_[index].buffer;
      if (buffer == none || !excerpt_.graph.buffers[buffer].repacked || !excerpt_.inputs[index])
        continue;
      parts_.insert(program_parts::repacking);
      line("repack(backend, {}, {});", names_[index],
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
        line("poison({});", names_[excerpt_.graph.nodes[node].tensor]);
    }
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      if (!excerpt_.inputs[index] || element_count(tensors_[index]) == 0) continue;
      line("fill({}, {});", names_[index],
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
  std::vector<std::string> names_;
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
