// What a capture holds, what its reader refuses, and what `info` and `export` make of it.
#include <einloom/einloom.h>
#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "capture/collector/inference.h"
#include "capture/database.h"
#include "capture/recorder/layers.h"
#include "capture/values.h"
#include "capture/writer.h"
#include "support/captures.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"
#include "train/models.h"

namespace einloom::testing {
namespace {

using namespace capture;
using Floats = std::vector<float>;
using Words = std::vector<std::string>;

class Capture : public ::testing::Test {
 protected:
  ggml_tensor* counting(std::int64_t columns, std::int64_t rows, float first, const char* name) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context, GGML_TYPE_F32, columns, rows);
    std::iota(ggml_get_data_f32(tensor), ggml_get_data_f32(tensor) + columns * rows, first);
    return ggml_set_name(tensor, name);
  }

  ggml_cgraph* graph_of(std::initializer_list<ggml_tensor*> roots) {
    ggml_cgraph* graph = ggml_new_graph_custom(context, 64, false);
    for (ggml_tensor* root : roots) ggml_build_forward_expand(graph, root);
    return graph;
  }

  ggml_tensor* write_row(ggml_tensor* cache, std::int64_t row, float first) {
    ggml_tensor* index = ggml_new_tensor_1d(context, GGML_TYPE_I64, 1);
    *static_cast<std::int64_t*>(index->data) = row;
    return ggml_set_rows(context, cache, counting(cache->ne[0], 1, first, "row"), index);
  }

  static Finished einloom(Words words) {
    words.insert(words.begin(), built_program("einloom"));
    return run_command(words);
  }

  const ggml_context_ptr owner{ggml_init({.mem_size = std::size_t{16} << 20})};
  ggml_context* context = owner.get();
  const TemporaryFolder folder;
  const std::string path = folder / "run.einloom";
  /// Written by format version 1, from a program that computes -2 (x + w).
  const std::string fixture = capture_data("version-1.einloom");
};

TEST_F(Capture, VersionOneStaysReadable) {
  const Reader reader(fixture);
  EXPECT_EQ(reader.run().writer, "einloom 0.1.0");
  const GraphRecord graph = reader.graph(0);
  EXPECT_EQ(graph.ggml_version, "0.12.0");
  EXPECT_EQ(graph.threads, 3);
  EXPECT_EQ(Database(fixture, Database::Mode::read).version(), 1);
  EXPECT_TRUE(graph.libraries.empty() && reader.run().model_files.empty());
  EXPECT_EQ(tensor_of(graph, 1).op, "SCALE");
  EXPECT_EQ(tensor_of(graph, 1).groups, (Words{"block", "inner"}));
  EXPECT_TRUE(contains(site_text(graph, tensor_of(graph, 1)), "subject.cpp:"));
  EXPECT_EQ(input_of(reader, graph, 0, 1), (Floats{10, 20, 30, 40}));
  EXPECT_EQ(output_of(reader, graph, 2), (Floats{-22, -44, -66, -88}));
}

TEST_F(Capture, HoldsACacheBeforeAndAfterItsWriteAndInOrder) {
  ggml_tensor* cache = counting(2, 3, 0, "cache");
  capture_graph(path, graph_of({write_row(cache, 1, 50), ggml_sum_rows(context, cache)}));
  const Reader reader(path);
  const GraphRecord graph = reader.graph(0);
  const TensorRecord& written = tensor_of(graph, 0);
  const TensorRecord& leaf = graph.tensors[written.view_source];
  EXPECT_EQ(elements(reader, leaf.initial, leaf), (Floats{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(graph.nodes[0].before, leaf.initial);
  EXPECT_EQ(output_of(reader, graph, 0), (Floats{0, 1, 50, 51, 4, 5}));
  EXPECT_EQ(graph.nodes[1].inputs[0], graph.nodes[0].output);
  EXPECT_EQ(written.buffer_offset, leaf.buffer_offset);
}

TEST_F(Capture, DoesNotGrowWithTheUnusedPartOfACache) {
  std::vector<std::size_t> sizes;
  for (const std::int64_t rows : {1024, 8192}) {
    ggml_tensor* cache = ggml_set_zero(ggml_new_tensor_2d(context, GGML_TYPE_F32, 256, rows));
    ggml_cgraph* graph = graph_of({});
    for (int row = 0; row < 8; ++row) ggml_build_forward_expand(graph, write_row(cache, row, row));
    capture_graph(path, graph);
    sizes.push_back(read_file(path).size());
  }
  EXPECT_LE(sizes[1], sizes[0] * 1.2);
}

TEST_F(Capture, HoldsInPlaceOpsCastsAndEmptyAndSkippedNodes) {
  ggml_tensor* x = counting(2, 1, 1, "same");
  ggml_tensor* sum = ggml_set_name(ggml_add_inplace(context, x, x), "same");
  ggml_cgraph* nodes = graph_of(
      {ggml_cast(context, sum, GGML_TYPE_F16), ggml_neg(context, counting(2, 0, 0, "empty"))});
  ggml_graph_add_node(nodes, ggml_sqr(context, x));  // without the COMPUTE flag
  capture_graph(path, nodes);
  const Reader reader(path);
  const GraphRecord graph = reader.graph(0);
  EXPECT_EQ(input_of(reader, graph, 0, 1), (Floats{1, 2}));
  EXPECT_EQ(output_of(reader, graph, 0), (Floats{2, 4}));
  EXPECT_EQ(tensor_of(graph, 1).sources[1], graph.nodes[1].tensor);
  EXPECT_EQ(graph.nodes[2].state, NodeState::finished);
  EXPECT_EQ(graph.nodes[2].output, no_value);
  EXPECT_EQ(graph.nodes[3].state, NodeState::skipped);
  EXPECT_EQ(graph.outcome, Outcome::completed);
}

TEST_F(Capture, HoldsAndExportsStridedAndQuantizedViews) {
  ggml_tensor* table = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, 64, 2);
  Floats exact(128);  // each block's scale is 1
  for (std::size_t i = 0; i < exact.size(); ++i) exact[i] = i % 32 == 0 ? 127 : i;
  ggml_quantize_chunk(GGML_TYPE_Q8_0, exact.data(), table->data, 0, 2, 64, nullptr);
  ggml_tensor* halves = ggml_view_2d(context, table, 32, 2, table->nb[1], table->nb[0]);
  capture_graph(path, graph_of({ggml_cont(context, ggml_transpose(context, counting(3, 2, 0, "x"))),
                                ggml_set_name(halves, "hal\"ves")}));
  const Reader reader(path);
  EXPECT_EQ(input_of(reader, reader.graph(0), 1, 0), (Floats{0, 3, 1, 4, 2, 5}));

  ASSERT_EQ(einloom({"export", path, "-o", folder / "x.npy", "--nodes", "0"}).status, 0);
  const std::string npy = read_file(folder / "x.npy");
  EXPECT_TRUE(npy.starts_with(std::string("\x93NUMPY\1\0\x76\0", 10) +
                              "{'descr': '<f4', 'fortran_order': False, 'shape': (3,2,)}"));
  const Floats transposed = {0, 3, 1, 4, 2, 5};
  EXPECT_EQ(npy.substr(127),
            "\n" + std::string(reinterpret_cast<const char*>(transposed.data()), 24));

  ASSERT_EQ(einloom({"export", path, "-o", folder / "x.safetensors", "--name", "hal*"}).status, 0);
  const std::string file = read_file(folder / "x.safetensors");
  EXPECT_TRUE(file.substr(8).starts_with(
      R"({"graph0.node2.hal\"ves":{"data_offsets":[0,256],"dtype":"F32","shape":[2,32]}})"));
  ASSERT_EQ(file.size(), 8 + static_cast<unsigned char>(file[0]) + 256);
  const char* values = reinterpret_cast<const char*>(exact.data());
  EXPECT_TRUE(file.ends_with(std::string(values + 128, 128) + std::string(values + 384, 128)));
}

TEST_F(Capture, ExportNamesABadChoiceAndWritesNothing) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"-o", folder / "x.npy"}, "npy holds one tensor, and 5 are chosen"},
      {{"-o", folder / "x.csv"}, ".npy or .safetensors"},
      {{"-o", folder / "x.npy", "--name", "w", "--name", "typo"}, "is called \"typo\""},
      {{"-o", folder / "x.npy", "--nodes", "9"}, "no chosen tensor"},
      {{"-o", folder / "x.npy", "--graphs", "4"}, "has no graph 4"}};
  for (auto [words, cause] : cases) {
    words.insert(words.begin(), {"export", fixture});
    const Finished run = einloom(words);
    EXPECT_EQ(run.status, 2);
    EXPECT_TRUE(contains(run.err, cause)) << run.err;
  }
  EXPECT_TRUE(folder.names().empty());
}

TEST_F(Capture, InfoListsGraphsAndKeepsNamesAsText) {
  const std::string text = einloom({"info", fixture, "--nodes"}).out;
  for (const char* part : {"0.12.0", "block/inner", "CPU 3", "completed", "SCALE", "subject.cpp:"})
    EXPECT_TRUE(contains(text, part)) << part << " in " << text;

  capture_graph(
      path, graph_of({ggml_set_name(ggml_neg(context, counting(2, 1, 0, "x")), "\x1b[2J\xff")}));
  EXPECT_TRUE(contains(einloom({"info", path, "--nodes"}).out, R"(\x1b[2J\xff)"));
  const std::string json = einloom({"info", path, "--nodes", "--json"}).out;
  EXPECT_TRUE(contains(json, "\"name\":\"\\u001b[2J\uFFFD\"") && contains(json, R"("nodes":1)"))
      << json;
}

TEST_F(Capture, AVerbFailsIfItsResultsCannotBePrinted) {
  for (const Words& words : std::vector<Words>{{"--version"},
                                               {"devices"},
                                               {"record", "--help"},
                                               {"info", fixture},
                                               {"check", fixture, "--json"},
                                               {"headroom", fixture},
                                               {"diff", fixture, fixture}}) {
    for (const std::string redirection : {">/dev/full", ">&-"}) {
      Words command = {"sh", "-c", R"(exec "$0" "$@" )" + redirection, built_program("einloom")};
      command.insert(command.end(), words.begin(), words.end());
      const Finished run = run_command(command);
      EXPECT_EQ(run.status, 2) << words[0] << redirection;
      EXPECT_TRUE(contains(run.err, "standard output is incomplete")) << run.err;
    }
  }
}

TEST_F(Capture, ServesSeveralThreads) {
  capture_graph(path, graph_of({ggml_neg(context, counting(256, 256, 0, "x"))}));
  const Reader reader(path);
  const Floats expected = output_of(reader, reader.graph(0), 0);
  EXPECT_EQ(expected.back(), -65535);
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(output_of(reader, reader.graph(0), 0) == expected);
    });
  }
}

TEST_F(Capture, AnUncommittedWriteIsRolledBack) {
  const GraphRecord graph = Reader(fixture).graph(0);
  Writer writer(path);
  writer.save(graph);
  writer.commit();
  // More than SQLite keeps in memory, so that the file itself is half changed.
  std::vector<std::uint64_t> noise(1 << 19, 1);
  for (std::size_t i = 1; i < noise.size(); ++i) noise[i] = noise[i - 1] * 6364136223846793005 + 1;
  writer.remove_graph(0);
  writer.add_value(std::as_bytes(std::span(noise)));
  const std::string killed = write_file(folder / "killed", read_file(path));
  write_file(killed + "-journal", read_file(path + "-journal"));
  EXPECT_EQ(Reader(killed).graph(0), graph);
}

TEST_F(Capture, NamesWhatIsWrongWithAFile) {
  const std::string bytes = read_file(fixture);
  const auto with_byte = [&](std::size_t at) { return std::string(bytes).replace(at, 1, "\3"); };
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {"", "it is empty"},
      {"GGUF and so on", "not a capture"},
      {bytes.substr(0, 20), "truncated or damaged"},
      {bytes.substr(0, bytes.size() / 2), "truncated or damaged"},
      {bytes.substr(0, bytes.size() - 1), "truncated or damaged"},
      {with_byte(63), "format version 3"},
      {with_byte(71), "not a capture"},
      {std::string(bytes).replace(bytes.find("BLOB"), 4, "TEXT"), "missing or altered"}};
  for (const auto& [contents, cause] : cases)
    EXPECT_TRUE(fails_with([&] { Reader(write_file(path, contents)); }, {path, cause}));
  EXPECT_TRUE(fails_with([&] { Reader(folder / "missing"); }, {"missing", "No such file"}));
  EXPECT_TRUE(fails_with([&] { Reader(folder.path()); }, {"a directory"}));
}

TEST_F(Capture, AChangedByteGivesAnErrorOrTheSameContents) {
  const auto read_all = [](const std::string& file) {
    const Reader reader(file);
    const GraphRecord graph = reader.graph(0);
    return std::tuple(reader.run(), graph, input_of(reader, graph, 0, 0),
                      input_of(reader, graph, 0, 1), output_of(reader, graph, 0),
                      output_of(reader, graph, 1), output_of(reader, graph, 2));
  };
  const auto expected = read_all(fixture);
  const std::string bytes = read_file(fixture);
  int refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (bytes[at] == 0) continue;  // nearly all of those are unused
    std::string changed = bytes;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 8));
    try {
      EXPECT_TRUE(read_all(write_file(path, changed)) == expected) << "byte " << at;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST_F(Capture, RefusesRecordsThatPointOutsideThemselves) {
  using Change = void (*)(GraphRecord&, TensorRecord&);
  const std::vector<std::pair<Change, std::string_view>> cases = {
      {[](auto&, auto& sum) { sum.ne[1] = -1; }, "axis 1 has size -1"},
      {[](auto&, auto& sum) { sum.nb[0] = -4; }, "stride -4"},
      {[](auto&, auto& sum) { sum.ne = {1LL << 32, 1LL << 32, 1, 1}; }, "past the limit"},
      {[](auto&, auto& sum) { sum.nb[0] = 1LL << 62; }, "past the limit"},
      {[](auto&, auto& sum) { sum.block_bytes = 1; }, "has no blocks"},
      {[](auto&, auto& sum) { sum.type = "q8_0", sum.block_elements = 32, sum.block_bytes = 34; },
       "whole blocks"},
      {[](auto&, auto& sum) { sum.sources[0] = 99; }, "source is number 99"},
      {[](auto&, auto& sum) { sum.stack = -2; }, "call site"},
      {[](auto&, auto& sum) { sum.buffer_offset = 1 << 20; }, "of a buffer"},
      {[](auto&, auto& sum) { sum.view_source = sum.sources[0], sum.view_offset = 4; },
       "views 16 bytes"},
      {[](auto& graph, auto& sum) { sum.view_source = graph.nodes[0].tensor; }, "itself a view"},
      {[](auto& graph, auto& sum) { sum.sources[0] = graph.nodes[2].tensor; },
       "before one of its sources"},
      {[](auto& graph, auto&) { graph.nodes[1].tensor = 99; }, "has no tensor"},
      {[](auto& graph, auto&) { graph.nodes[0].inputs.clear(); }, "as many inputs"}};
  for (const auto& [change, cause] : cases) {
    GraphRecord graph = Reader(fixture).graph(0);
    change(graph, graph.tensors[graph.nodes[0].tensor]);
    Writer writer(path);
    writer.save(graph);
    writer.commit();
    EXPECT_TRUE(fails_with([&] { Reader(path).graph(0); }, {path, cause}));
  }
  const Reader reader(fixture);
  TensorRecord longer = tensor_of(reader.graph(0), 0);
  longer.ne[0] = 5;
  EXPECT_TRUE(fails_with([&] { reader.value(1, longer); }, {"does not have its 20 bytes"}));
}

TEST_F(Capture, RefusesAPlaceOutsideItsModelFiles) {
  const TensorRecord tensor = tensor_of(Reader(fixture).graph(0), 0);
  for (const auto& [place, size] : {std::pair<std::int64_t, std::int64_t>(100, 100),
                                    {90, 100},
                                    {0, INT64_MIN},
                                    {INT64_MAX, INT64_MAX}}) {
    Writer writer(path);
    const Digest chunk{1, 2};
    writer.refer_to_model(chunk, place);
    const ValueId value = writer.add_value(std::span(&chunk, 1));
    writer.save(RunRecord{.model_files = {{"a.gguf", size}}});
    writer.commit();
    EXPECT_TRUE(fails_with([&] { Reader(path).value(value, tensor); }, {"outside the model's"}));
  }
}

TEST(Inference, LinksASchedulersCopyToItsOriginal) {
  GraphRecord graph{
      .tensors = {{.name = "q", .op = "ADD"},
                  {.name = "k", .op = "ADD"},
                  {.name = "Vulkan0#q#0", .initial = 7},
                  {.op = "SQR", .sources = {2}}},
      .nodes = {{.tensor = 0, .output = 7}, {.tensor = 1, .output = 7}, {.tensor = 3}}};
  infer_copies(graph);
  EXPECT_EQ(graph.tensors[2].copy_of, 0);
}

TEST(Inference, FindsTheLayerInANameOrNone) {
  for (const auto& [name, group] : {std::pair("attn_norm-3", "layer 3"),
                                    {"cache_k_l12 (view)", "layer 12"},
                                    {"blk.7.attn_q.weight", "layer 7"},
                                    {"node_17", ""},
                                    {"norm-", ""},
                                    {"42", ""}}) {
    GraphRecord graph{.tensors = {{.name = name}}};
    infer_layers(graph);
    EXPECT_EQ(group_text(graph.tensors[0]), group) << name;
  }
}

TEST(Inference, TakesTheLayersOfUnnamedNodesFromTheirWeights) {
  GraphRecord graph{.tensors = {{.name = "blk.4.ffn_up.weight"},
                                {.name = "blk.5.ffn_up.weight"},
                                {.sources = {0}},
                                {.sources = {2}},
                                {.sources = {1, 3}}},
                    .nodes = {{.tensor = 2}, {.tensor = 3}, {.tensor = 4}}};
  infer_layers(graph);
  for (const int node : {0, 1, 2})
    EXPECT_EQ(group_text(tensor_of(graph, node)), node == 0 ? "layer 4" : "layer 5");
}

TEST_F(Capture, OwnProgramsRecordWithSitesAndGroups) {
  const Device device = Device::open("ggml:CPU");
  int line = 0;
  Program program(
      [&](Trace& t, Tensor x) {
        const Group group = t.group("block", 2);
        line = __LINE__ + 1;
        return x * x;
      },
      device);
  device.record_next(path);
  EXPECT_EQ(program(Array::of(DType::f32, {2}, {2, 3}))[0].values(), (std::vector{4.0, 9.0}));
  program(Array::of(DType::f32, {2}, {5, 6}));
  const Reader reader(path);
  const GraphRecord graph = reader.graph(0);
  const int last = static_cast<int>(graph.nodes.size()) - 1;
  EXPECT_EQ(output_of(reader, graph, last), (Floats{4, 9}));
  EXPECT_TRUE(
      site_text(graph, tensor_of(graph, last)).ends_with("file_test.cpp:" + std::to_string(line)));
  EXPECT_EQ(group_text(tensor_of(graph, last)), "block.2");
  EXPECT_TRUE(fails_with([&] { Device::open("reference").record_next(path); }, {"ggml:CPU"}));
  EXPECT_TRUE(fails_with([&] { device.record_next(folder / "no/x"); }, {"cannot be written"}));
}

TEST_F(Capture, ATrainingStepRecordsWithItsBackwardPassAndHasNoWrongNode) {
  const Device device = Device::open("ggml:CPU");
  const Weights weights(device), unwatched(device);
  const std::vector<Array> batch = points(6).batch(0, 6);
  Trainer(classifier, unwatched).step(batch);
  device.record_next(path);
  Trainer(classifier, weights).step(batch);
  EXPECT_EQ(snapshot(weights), snapshot(unwatched));
  EXPECT_TRUE(std::ranges::any_of(Reader(path).graph(0).tensors, [](const TensorRecord& tensor) {
    return group_text(tensor) == "backward";
  }));
  const Finished checked = run_command({built_program("einloom"), "check", path});
  // Dropout's random numbers come from a custom op, which no check runs.
  EXPECT_NE(checked.out.find("1 unchecked, 0 wrong"), std::string::npos) << checked.out;
  EXPECT_NE(checked.out.find("CUSTOM"), std::string::npos);
}

// Captures in the moshi.cpp format.

/// The notes of the nodes in a group.
std::string notes_in(const GraphRecord& graph, const std::string& group) {
  std::string notes;
  for (const NodeRecord& node : graph.nodes)
    if (group_text(graph.tensors[node.tensor]) == group) notes += node.note;
  return notes;
}

TEST_F(Capture, EveryOpOfMoshiChecksClean) {
  for (const char* name : {"moshi/all_ops", "moshi/all_ops.json", "moshi/all_ops.tensors"}) {
    const GraphRecord graph = Reader(capture_data(name)).graph(0);
    EXPECT_EQ(site_text(graph, tensor_of(graph, 0)), "legacy_gen.cpp:38");
    EXPECT_EQ(tensor_of(graph, 4).groups, (Words{"model", "layer.0", "attention"}));
    for (std::size_t node = 0; node < graph.nodes.size(); ++node)
      EXPECT_EQ(graph.nodes[node].note.substr(0, 10), node == 4 ? "ggml fused" : "");
  }
  const Finished run = einloom({"check", capture_data("moshi/all_ops.json")});
  EXPECT_EQ(run.status, 0) << run.out << run.err;
}

TEST_F(Capture, MoshisAbsentAndStaleValuesAreNamed) {
  const GraphRecord quirks = Reader(capture_data("moshi/quirks")).graph(0);
  EXPECT_TRUE(contains(notes_in(quirks, "overwritten_through_reshape"), "result is stale"));
  EXPECT_TRUE(contains(notes_in(quirks, "leaf_changed_later"), "source 0 is stale"));
  EXPECT_TRUE(contains(notes_in(quirks, "rounded_param"), "inexact"));
  EXPECT_TRUE(
      contains(notes_in(Reader(capture_data("moshi/gallocr")).graph(0), ""), "ggml_gallocr"));
  const GraphRecord views = Reader(capture_data("moshi/state_views")).graph(0);
  EXPECT_TRUE(contains(notes_in(views, "inplace"), "is absent"));
  EXPECT_EQ(notes_in(views, "read") + notes_in(views, "write"), "");
  EXPECT_EQ(einloom({"check", capture_data("moshi/state_views")}).status, 3);
  const Finished run = einloom({"check", capture_data("moshi/quirks")});
  for (const char* part : {"node 1: SUM_ROWS", "node 2: SILU", "node 9: NEG",
                           "stale values for nodes 2, 9.", "six digits, for node 5."})
    EXPECT_TRUE(contains(run.out, part)) << run.out;
}

TEST_F(Capture, MoshisInvalidFilesNameTheirDefect) {
  EXPECT_TRUE(
      fails_with([] { Reader(capture_data("moshi/inf")); }, {"line 3", "bare inf", "1e39"}));
  EXPECT_TRUE(fails_with([] { Reader(capture_data("moshi/quote")); }, {"line 2", "quote"}));

  const std::string json = read_file(capture_data("moshi/state_views.json"));
  const std::string data = read_file(capture_data("moshi/state_views.tensors"));
  const std::string name = write_file(folder / "m.json", json);
  EXPECT_TRUE(fails_with([&] { Reader{name}; }, {"m.tensors", "No such file"}));
  write_file(folder / "m.tensors", data.substr(1));
  EXPECT_TRUE(fails_with([&] { Reader{name}; }, {"m.tensors", "truncated"}));
  write_file(folder / "m.tensors", data);
  const std::vector<std::array<std::string, 3>> cases = {
      {"\"nbytes\":1936}", "", "truncated"},
      {"\"tensor\"", "\"other\"", "not a moshi.cpp capture"},
      {"\"soft_max\"", "\"rope\"", "no such call"},
      {"\"f32\"", "\"f31\"", "no type \"f31\""},
      {"[8,2,32,96]", "[8,2,32,960]", "at offset 960"},
      {"[2,0,1,3]", "[2,0,1,9]", "9 is not a whole number from 0 to 3"},
      {"[8,6],0,192", "[8,6],1900,192", "past the end"},
      {"[8,6],0,192", "[8,7],0,192", "needs 224"},
      {"[8,6]", "[8,-6]", "-6 is not a whole number"},
      {"[\"neg\",[\"94504923089872\"]", "[\"neg\",[\"94504923090704\"]", "depends on itself"},
      {"[\"write\",\"0\"", "[\"write\",\"94504923089088\"", "inside itself"}};
  for (const auto& [from, to, cause] : cases) {
    write_file(name, std::string(json).replace(json.find(from), from.size(), to));
    EXPECT_TRUE(fails_with([&] { Reader{name}; }, {name, cause}));
  }
}

}  // namespace
}  // namespace einloom::testing
