// The statements that the printer writes are compiled and run, and must make the record's tensor.
#include "ggml_ops/printer.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <memory>

#include "inspect/runs/changes.h"
#include "inspect/runs/examiner.h"
#include "scene.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using capture::GraphRecord;
using capture::none;

/// A function that stores the graph's tensors in `t`.
std::string printed_function(const GraphRecord& graph, std::size_t number) {
  std::vector<std::string> names(graph.tensors.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("t{}", i);
  std::string body;
  std::vector<bool> is_defined(names.size());
  const std::function<void(int)> define = [&](int tensor) {
    if (tensor == none || is_defined[tensor]) return;
    is_defined[tensor] = true;
    define(graph.tensors[tensor].view_source);
    for (const int source : graph.tensors[tensor].sources) define(source);
    body += ggml_ops::c_definition(graph, tensor, names, false);
    body += fmt::format("  t[{0}] = t{0};\n", tensor);
  };
  for (int tensor = 0; tensor < std::ssize(names); ++tensor) define(tensor);
  return fmt::format("void make{}(struct ggml_context * ctx, struct ggml_tensor ** t) {{\n{}}}\n",
                     number, body);
}

void expect_as_recorded(const std::vector<ggml_tensor*>& made, const GraphRecord& graph) {
  const auto at = [&](int index) { return index == none ? nullptr : made[index]; };
  for (std::size_t i = 0; i < made.size(); ++i) {
    const ggml_tensor& tensor = *made[i];
    capture::TensorRecord record = graph.tensors[i];
    SCOPED_TRACE(fmt::format("t{}", i));
    EXPECT_EQ(ggml_op_desc(&tensor), op_description(record));
    EXPECT_EQ(ggml_type_name(tensor.type), record.type);
    EXPECT_EQ(std::to_array(tensor.ne), record.ne);
    EXPECT_TRUE(std::ranges::equal(tensor.nb, record.nb));
    EXPECT_EQ(std::to_array(tensor.op_params), record.op_params);
    EXPECT_EQ(tensor.view_src, at(record.view_source));
    EXPECT_EQ(tensor.view_offs, inspect::offset_in_owner(record));
    record.sources.resize(GGML_MAX_SRC, none);
    EXPECT_TRUE(std::ranges::equal(tensor.src, record.sources, {}, {}, at));
  }
}

/// With each axis as short as a reduction could make it.
inspect::Excerpt shortest(inspect::Excerpt excerpt, inspect::Examiner& examiner) {
  for (const inspect::Axis& axis : axes_of(excerpt)) {
    std::optional<inspect::Excerpt> shorter = sliced(excerpt, axis, 0, axis.unit);
    if (shorter && examiner.passes(*shorter, {})) excerpt = std::move(*shorter);
  }
  return excerpt;
}

TEST(Printer, MakesEveryOpAsItWasRecordedAndAsItIsReduced) {
  const TemporaryFolder folder;
  inspect::Replayer device({built_program("einloom"), "serve-replays"}, "CPU", 60);
  inspect::Workers workers;
  inspect::Examiner examiner(device, workers);
  std::vector<GraphRecord> graphs;
  for (const OpFamily& family : op_families()) {
    Scene scene;
    family.build(scene);
    const capture::Reader reader(scene.capture(folder / family.name));
    const GraphRecord whole = graphs.emplace_back(reader.graph(0));
    for (int node = 0; node < std::ssize(whole.nodes); ++node) {
      const std::string& op = whole.tensors[whole.nodes[node].tensor].op;
      const GraphRecord alone = inspect::cut(reader, whole, std::array{node}).graph;
      if (printed_function(alone, 0).find("->op = GGML_OP_" + op) != std::string::npos) continue;
      graphs.push_back(shortest(inspect::cut(reader, whole, std::array{node}), examiner).graph);
    }
  }

  std::string source = "#include <math.h>\n#include <ggml.h>\n";
  for (std::size_t i = 0; i < graphs.size(); ++i) source += printed_function(graphs[i], i);
  for (const char* call : {"add(", "gelu(", "cast(", "cont_4d(", "mul_mat_id(", "rope_ext(",
                           "soft_max_add_sinks(", "flash_attn_ext_add_sinks(", "get_rows_back("}) {
    EXPECT_NE(source.find(fmt::format(" ggml_{}", call)), std::string::npos) << call;
  }
  const Finished compiler =
      run_command({EINLOOM_CXX_COMPILER, "-x", "c", "-std=c99", "-Wall", "-Werror", "-shared",
                   "-fPIC", "-isystem", EINLOOM_GGML_HEADERS, write_file(folder / "ops.c", source),
                   "-o", folder / "ops.so"});
  ASSERT_EQ(compiler.status, 0) << compiler.err;
  const std::unique_ptr<void, int (*)(void*)> library(dlopen((folder / "ops.so").c_str(), RTLD_NOW),
                                                      dlclose);
  ASSERT_TRUE(library) << dlerror();

  for (std::size_t i = 0; i < graphs.size(); ++i) {
    SCOPED_TRACE(printed_function(graphs[i], i));
    std::vector<ggml_tensor*> made(graphs[i].tensors.size());
    const ggml_context_ptr context(
        ggml_init({.mem_size = 2 * made.size() * ggml_tensor_overhead(), .no_alloc = true}));
    using Make = void (*)(ggml_context*, ggml_tensor**);
    const auto make =
        reinterpret_cast<Make>(dlsym(library.get(), fmt::format("make{}", i).c_str()));
    make(context.get(), made.data());
    expect_as_recorded(made, graphs[i]);
  }
}

}  // namespace
}  // namespace einloom::testing
