// Recording other programs: by preloading, and with the header.
#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>
#include <sstream>

#include "capture/database.h"
#include "capture/values.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using namespace capture;
using Floats = std::vector<float>;
using Words = std::vector<std::string>;

std::string subject(const std::string& name) {
  return EINLOOM_BINARY_DIR "/tests/capture/subjects/" + name;
}

/// As `site_text` ends for the line of subject.cpp that is marked with `label`.
std::string marked_site(const std::string& label) {
  const std::string source = read_file(EINLOOM_SOURCE_DIR "/tests/capture/subjects/subject.cpp");
  const auto before = std::string_view(source).substr(0, source.find("// site: " + label));
  return "subject.cpp:" + std::to_string(std::ranges::count(before, '\n') + 1);
}

void expect_site(const GraphRecord& graph, int node, const std::string& label) {
  const std::string site = site_text(graph, tensor_of(graph, node));
  EXPECT_TRUE(site.ends_with(marked_site(label))) << "node " << node << ": " << site;
}

/// The subject's model, for an input that counts up from `first`.
void expect_model(const Reader& reader, const GraphRecord& graph, float first = 1) {
  ASSERT_GE(graph.nodes.size(), 3);
  const Floats sum = {first + 10, first + 21, first + 32, first + 43};
  EXPECT_EQ(input_of(reader, graph, 0, 0), (Floats{first, first + 1, first + 2, first + 3}));
  EXPECT_EQ(input_of(reader, graph, 0, 1), (Floats{10, 20, 30, 40}));
  EXPECT_EQ(output_of(reader, graph, 0), sum);
  EXPECT_EQ(input_of(reader, graph, 1, 0), sum);
  EXPECT_EQ(output_of(reader, graph, 2),
            (Floats{-2 * sum[0], -2 * sum[1], -2 * sum[2], -2 * sum[3]}));
  EXPECT_EQ(op_description(tensor_of(graph, 2)), "NEG");
  EXPECT_EQ(tensor_of(graph, 0).name, "sum-3");
}

const Words entries = {"ggml_backend_sched_graph_compute", "ggml_backend_sched_graph_compute_async",
                       "ggml_backend_graph_compute",       "ggml_backend_graph_compute_async",
                       "ggml_backend_graph_plan_compute",  "ggml_graph_compute",
                       "ggml_graph_compute_with_ctx"};

void expect_entry(const Reader& reader, const GraphRecord& graph, std::size_t entry) {
  SCOPED_TRACE(entries[entry]);
  expect_model(reader, graph);
  EXPECT_EQ(graph.entry, entries[entry]);
  EXPECT_EQ(graph.outcome, Outcome::completed);
  EXPECT_EQ(graph.threads, 3);
  EXPECT_EQ(graph.nodes[0].device, "CPU");
  EXPECT_FALSE(graph.ggml_version.empty());
  // Reading after the graph would have lost the first values.
  EXPECT_EQ(tensor_of(graph, 0).buffer_offset, tensor_of(graph, 2).buffer_offset);
}

class Record : public ::testing::Test {
 protected:
  Finished record(const Words& program, const Words& options = {}, Words command = {}) const {
    for (const Words& part :
         {{built_program("einloom"), "record", "-o", path}, options, {"--"}, program})
      command.insert(command.end(), part.begin(), part.end());
    return run_command(command);
  }

  /// Records a program that must end well, and print what it prints alone.
  void record_unchanged(const Words& program, const Words& options = {}) const {
    const Finished run = record(program, options);
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.out, run_command(program).out);
  }

  void expect_every_entry(const Words& program) const {
    record_unchanged(program);
    const Reader reader(path);
    ASSERT_EQ(reader.graph_numbers().size(), entries.size());
    EXPECT_TRUE(program.front().ends_with("/" + reader.run().command.at(0)));
    for (std::size_t entry = 0; entry < entries.size(); ++entry)
      expect_entry(reader, reader.graph(entry), entry);
  }

  static Finished einloom(Words words) {
    words.insert(words.begin(), built_program("einloom"));
    return run_command(words);
  }

  /// But for `headroom`, which finds nothing to read in the subject's graphs.
  std::vector<Words> every_reading_verb() const {
    return {{"info", path},
            {"check", path},
            {"diff", path, path},
            {"profile", path, "--repeats", "1"},
            {"reduce", path, "-o", folder / "bug"},
            {"view", path, "-o", folder / "run.html"},
            {"export", path, "-o", folder / "run.safetensors"}};
  }

  static Words on_other_ggml(const std::string& build) {
    return {"/usr/bin/env", "OTHER_GGML=" + build, "LD_PRELOAD=" + subject("libother-ggml.so")};
  }

  /// Every graph that is marked complete has all its values. Gives how many there are.
  int whole_graphs() const {
    const Reader reader(path);
    int count = 0;
    for (const std::int64_t number : reader.graph_numbers()) {
      const GraphRecord graph = reader.graph(number);
      if (graph.outcome != Outcome::completed) continue;
      EXPECT_EQ(output_of(reader, graph, 0)[7], input_of(reader, graph, 0, 0)[7] + 80);
      EXPECT_EQ(output_of(reader, graph, 2)[7], -output_of(reader, graph, 1)[7]);
      ++count;
    }
    return count;
  }

  const TemporaryFolder folder;
  const std::string path = folder / "my run.einloom";
  const std::string plain = subject("plain");
};

TEST_F(Record, SeesEveryEntryPoint) { expect_every_entry({plain, "each-entry"}); }

// Apart, because ThreadSanitizer cannot follow the threads of a program that lacks its runtime.
using RecordALoader = Record;

TEST_F(RecordALoader, SeesEveryEntryPointHoweverGgmlIsLoaded) {
  for (const std::string how : {"local", "sealed"}) {
    SCOPED_TRACE(how);
    expect_every_entry({subject("loader"), how, subject("liblate.so"), "each-entry"});
    const GraphRecord graph = Reader(path).graph(0);
    EXPECT_EQ(site_text(graph, tensor_of(graph, 1)), "(anonymous namespace)::Model::build");
  }
}

/// Copies a library, with texts of the same length in place of some of its own.
void copy_renamed(const std::string& from, const std::string& to) {
  std::string bytes = read_file(from);
  for (const auto& [old, renamed] : {std::pair<std::string, std::string>("-base.so", "-core.so"),
                                     {"-cpu.so", "-alu.so"},
                                     {std::string("SCALE") + '\0', std::string("TIMES") + '\0'}}) {
    for (std::size_t at = 0; (at = bytes.find(old, at)) != std::string::npos;)
      bytes.replace(at, old.size(), renamed);
  }
  write_file(to, bytes);
}

TEST_F(RecordALoader, KeepsTwoGgmlsApart) {
  for (const auto& entry : std::filesystem::directory_iterator(EINLOOM_GGML_LIBRARIES)) {
    const std::string name = entry.path().filename();
    if (!entry.is_symlink()) continue;
    if (name.starts_with("libggml-base.so"))
      copy_renamed(entry.path(), folder / std::string(name).replace(8, 4, "core"));
    if (name.starts_with("libggml-cpu.so"))
      copy_renamed(entry.path(), folder / std::string(name).replace(8, 3, "alu"));
  }
  const std::string first = subject("liblate.so"), second = folder / "second.so";
  copy_renamed(first, second);
  record_unchanged({"/usr/bin/env", "LD_LIBRARY_PATH=" + folder.path() + ":" EINLOOM_GGML_LIBRARIES,
                    subject("loader"), "local", first + ":" + second + ":" + first, "each-entry"});
  const Reader reader(path);
  ASSERT_EQ(reader.graph_numbers().size(), 3 * entries.size());
  for (const std::int64_t number : reader.graph_numbers()) {
    const GraphRecord graph = reader.graph(number);
    const bool is_second = number / entries.size() == 1;
    expect_entry(reader, graph, number % entries.size());
    EXPECT_EQ(tensor_of(graph, 1).op, is_second ? "TIMES" : "SCALE");
    ASSERT_EQ(graph.libraries.size(), 2);
    EXPECT_TRUE(graph.libraries[0].name.starts_with(is_second ? "libggml-core" : "libggml-base"));
    EXPECT_TRUE(graph.libraries[1].name.starts_with(is_second ? "libggml-alu" : "libggml-cpu"));
  }
}

TEST_F(RecordALoader, AStaticGgmlIsAnErrorWithARemedyAndLosesNoFile) {
  const std::string earlier = read_file(capture_data("version-1.einloom"));
  write_file(path, earlier);
  const Finished run = record({subject("loader"), "static", subject("liblate.so"), "once"});
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "out-3: -22 -44 -66 -88\n");
  EXPECT_TRUE(contains(run.err, "-DBUILD_SHARED_LIBS=ON") && contains(run.err, "capture.h"));
  EXPECT_EQ(read_file(path), earlier);
}

TEST_F(Record, TellsApartTheCallersOfAHelper) {
  record_unchanged({plain, "through-a-helper"});
  const GraphRecord graph = Reader(path).graph(0);
  const auto calling_line = [&](int node) {
    return graph.stacks[tensor_of(graph, node).stack].at(1).line;
  };
  EXPECT_EQ(calling_line(4), calling_line(3) + 1);
  EXPECT_EQ(calling_line(5), calling_line(3));
  EXPECT_EQ(calling_line(6), calling_line(4));
}

TEST_F(Record, TakesLinesFromDebugInformationAndGroupsFromNames) {
  record_unchanged({plain, "once"});
  const GraphRecord graph = Reader(path).graph(0);
  expect_site(graph, 0, "add");
  expect_site(graph, 1, "scale");
  expect_site(graph, 2, "neg");
  EXPECT_GE(graph.stacks[tensor_of(graph, 0).stack].size(), 3);
  for (int node = 0; node < 3; ++node) EXPECT_EQ(group_text(tensor_of(graph, node)), "layer 3");

  record_unchanged({plain, "after-reset"});
  const GraphRecord second = Reader(path).graph(0);
  expect_site(second, 1, "glu");
  for (int node = 2; node < std::ssize(second.nodes); ++node) expect_site(second, node, "conv");
}

TEST_F(Record, PassesEveryArgumentOfAConstructorOn) {
  record_unchanged({plain, "many-arguments"});
  const GraphRecord graph = Reader(path).graph(0);
  const auto& rope = tensor_of(graph, 3).op_params;
  Floats floats;
  for (int word = 5; word <= 10; ++word) floats.push_back(std::bit_cast<float>(rope[word]));
  EXPECT_EQ(floats, (Floats{100, 0.5, 0.25, 1.5, 32, 1}));
  EXPECT_EQ(type_text(tensor_of(graph, 4)), "f32[7 5 7 9]");
}

TEST_F(Record, ServesTheCallbackOfEachScheduler) {
  const Finished run = record({plain, "callbacks"}, {"--graphs", "0-1"});
  const std::string round = "a saw sum-3: 11 22 33 44\nb saw sum-3: 11 22 33 44\n";
  EXPECT_EQ(run.out, round + round);
  record_unchanged({plain, "callbacks"});
  const Reader reader(path);
  ASSERT_EQ(reader.graph_numbers().size(), 5);
  for (const std::int64_t number : reader.graph_numbers())
    expect_model(reader, reader.graph(number));
}

TEST_F(Record, LetsAnExceptionThrough) {
  record_unchanged({plain, "throwing"});
  const Reader reader(path);
  EXPECT_EQ(reader.graph(0).outcome, Outcome::failed);
  expect_model(reader, reader.graph(1));
}

TEST_F(Record, KeepsThreadsAndForkedProcessesApart) {
  for (const auto& [scenario, graphs, inputs] :
       {std::tuple("threads", 20, 20), {"forked", 11, 10}}) {
    record_unchanged({plain, scenario});
    const Reader reader(path);
    EXPECT_EQ(reader.graph_numbers().size(), graphs);
    std::set<float> firsts;
    for (const std::int64_t number : reader.graph_numbers()) {
      const GraphRecord graph = reader.graph(number);
      expect_model(reader, graph, *firsts.insert(input_of(reader, graph, 0, 0)[0]).first);
    }
    EXPECT_EQ(firsts.size(), inputs);
  }
}

TEST_F(Record, ReadsAReusedGraphAfreshAndOnlyInTheRange) {
  record_unchanged({plain, "reuse"}, {"--graphs", "1-2"});
  const Reader reader(path);
  EXPECT_EQ(reader.graph_numbers(), (std::vector<std::int64_t>{1, 2}));
  EXPECT_EQ(reader.run().graphs_seen, 6);
  const GraphRecord graph = reader.graph(2);
  EXPECT_EQ(std::bit_cast<float>(tensor_of(graph, 1).op_params[0]), 4);
  EXPECT_EQ(output_of(reader, graph, 1)[0], 48);

  const Finished beyond = record({plain, "reuse"}, {"--graphs", "6-"});
  EXPECT_EQ(beyond.status, 2);
  EXPECT_TRUE(contains(beyond.err, "recorded 0 of 6 graphs")) << beyond.err;
}

TEST_F(Record, KeepsOnlyTheLastGraph) {
  record_unchanged({plain, "large"}, {"--graphs", "11"});
  const std::size_t size_of_one = read_file(path).size();
  record_unchanged({plain, "large"}, {"--graphs", "last"});
  EXPECT_EQ(Reader(path).graph_numbers(), std::vector<std::int64_t>{11});
  EXPECT_EQ(whole_graphs(), 1);
  EXPECT_EQ(input_of(Reader(path), Reader(path).graph(11), 0, 1).back(), 655360);
  EXPECT_LE(read_file(path).size(), size_of_one);

  record_unchanged({plain, "threads"}, {"--graphs", "last"});
  const Reader reader(path);
  ASSERT_EQ(reader.graph_numbers(), std::vector<std::int64_t>{19});
  expect_model(reader, reader.graph(19), input_of(reader, reader.graph(19), 0, 0)[0]);

  EXPECT_EQ(record({plain, "crash"}, {"--graphs", "last"}).status, 137);
  EXPECT_EQ(Reader(path).graph_numbers(), std::vector<std::int64_t>{1});
}

TEST_F(Record, StoresValuesOnlyForTheChosenNodes) {
  record_unchanged({plain, "once"}, {"--layers", "2-3", "--ops", "scale,NEG"});
  const Reader reader(path);
  const GraphRecord graph = reader.graph(0);
  EXPECT_EQ(graph.outcome, Outcome::completed);
  EXPECT_EQ(graph.nodes[0],
            (NodeRecord{graph.nodes[0].tensor, "CPU", NodeState::left_out, {no_value, no_value}}));
  expect_site(graph, 0, "add");
  for (const TensorRecord& tensor : graph.tensors) EXPECT_EQ(tensor.initial, no_value);
  EXPECT_EQ(input_of(reader, graph, 1, 0), (Floats{11, 22, 33, 44}));
  EXPECT_EQ(output_of(reader, graph, 2), (Floats{-22, -44, -66, -88}));
  EXPECT_TRUE(contains(reader.run().notes.at(0), "--layers 2-3 --ops SCALE,NEG"));
  for (const Words& verb : every_reading_verb()) EXPECT_EQ(einloom(verb).status, 0) << verb[0];
  EXPECT_TRUE(contains(einloom({"diff", path, path}).out, "2 identical; 0 nodes only in A"));
  EXPECT_TRUE(contains(einloom({"profile", path}).out, "1 nodes that the recording left out"));
}

TEST_F(Record, NamesASelectionThatMatchesNothing) {
  const Finished partly = record({plain, "once"}, {"--layers", "3,7"});
  EXPECT_EQ(partly.status, 0);
  EXPECT_TRUE(contains(partly.err, "--layers 7 matches no node")) << partly.err;
  const std::string old = read_file(path);
  const Finished nothing = record({plain, "once"}, {"--ops", "ROPE"});
  EXPECT_EQ(nothing.status, 2);
  EXPECT_TRUE(contains(nothing.err, "--ops ROPE matches no node")) << nothing.err;
  EXPECT_TRUE(read_file(path) == old);
}

TEST_F(Record, BlamesANanOnItsNodeAlthoughThatIsLeftOut) {
  const Finished run = record({plain, "reuse"}, {"--first-nan", "--ops", "NEG"});
  EXPECT_TRUE(contains(run.err, "node 1 of graph 3, SCALE")) << run.err;
}

/// A GGUF file with one tensor, which counts up in steps of `step`. The subject's `w` has 10.
std::string write_counting_model(const std::string& path, float step) {
  const ggml_context_ptr context(ggml_init({.mem_size = std::size_t{1} << 20}));
  ggml_tensor* tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 65536);
  for (int i = 0; i < 65536; ++i) ggml_get_data_f32(tensor)[i] = step * static_cast<float>(i + 1);
  const gguf_context_ptr file(gguf_init_empty());
  const char* tokens[] = {"a", "bc"};
  gguf_set_arr_str(file.get(), "tokens", tokens, 2);
  gguf_set_val_f64(file.get(), "scale", 1);
  gguf_add_tensor(file.get(), ggml_set_name(tensor, "another name"));
  gguf_write_to_file(file.get(), path.c_str(), false);
  return path;
}

TEST_F(Record, RefersToAModelInSeveralParts) {
  const std::string first = write_counting_model(folder / "m-00001-of-00002.gguf", 3);
  const std::string second = write_counting_model(folder / "m-00002-of-00002.gguf", 10);
  for (const std::string build : {"plain", "repacking", "device"}) {
    SCOPED_TRACE(build);
    const Finished run = record({plain, "large"}, {"--graphs", "last", "--ops", "ADD", "-m", first},
                                on_other_ggml(build));
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_FALSE(contains(run.err, "copied") || contains(run.err, "the weights")) << run.err;
    const Finished without = einloom({"check", path});
    EXPECT_EQ(without.status, 2);
    EXPECT_TRUE(contains(without.err, "weights are in m-00002-of-00002.gguf")) << without.err;
    EXPECT_EQ(einloom({"check", path, "--model", first}).status, 0);
  }
  EXPECT_EQ(Reader(path).run().model_files.at(1).name, "m-00002-of-00002.gguf");
  EXPECT_TRUE(contains(einloom({"info", path}).out, "m-00001-of-00002.gguf"));

  const std::string moved = folder / "moved";
  std::filesystem::rename(second, moved);
  for (Words verb : every_reading_verb()) {
    verb.insert(verb.end(), {"--model", first});
    const Finished wrong = einloom(verb);
    EXPECT_EQ(wrong.status, 2) << verb[0];
    for (const char* part : {"weights are in m-00002", "00002.gguf has XXH128", "No such file"})
      EXPECT_TRUE(contains(wrong.err, part)) << wrong.err;
    verb.insert(verb.end(), {"--model", moved});
    EXPECT_EQ(einloom(verb).status, 0) << verb[0];
  }
}

TEST_F(Record, DoesNotClaimWeightsThatNoChosenOpReads) {
  const std::string model = write_counting_model(folder / "m.gguf", 10);
  const Finished run = record({plain, "large"}, {"--graphs", "0", "--ops", "SCALE", "-m", model});
  EXPECT_TRUE(contains(run.err, "holds the prompt and the activations")) << run.err;
}

TEST_F(Record, CopiesTheWeightsThatTheModelLacksAndSaysSo) {
  const std::string other = write_counting_model(folder / "other.gguf", 3);
  const Finished run = record({plain, "large"}, {"--graphs", "0", "--model", other});
  EXPECT_EQ(run.status, 2);
  EXPECT_TRUE(contains(run.err, "262144 bytes of weights are not in the file")) << run.err;
  EXPECT_EQ(whole_graphs(), 1);

  const std::string bytes = read_file(other);
  for (const std::size_t size : {0, 3, 30, 70, 120}) {
    const Finished cut = record({plain, "once"}, {"-m", write_file(other, bytes.substr(0, size))});
    EXPECT_TRUE(cut.out.empty() && contains(cut.err, "not a whole GGUF file")) << cut.err;
  }
}

TEST_F(Record, KeepsOnlyTheFirstGraphWithANewInfinity) {
  const Finished run = record({plain, "reuse"}, {"--first-nan"});
  EXPECT_TRUE(contains(run.err, "node 1 of graph 3, SCALE")) << run.err;
  const Reader reader(path);
  ASSERT_EQ(reader.graph_numbers(), std::vector<std::int64_t>{3});
  EXPECT_EQ(input_of(reader, reader.graph(3), 0, 1), (Floats{10, 20, 30, 40}));
  EXPECT_TRUE(std::isinf(output_of(reader, reader.graph(3), 1)[0]));
}

TEST_F(Record, KeepsNothingOfHealthyGraphsWhenLookingForANan) {
  for (const char* scenario : {"masked", "large"}) {
    const Finished run = record({plain, scenario}, {"--first-nan"});
    EXPECT_EQ(run.status, 0);
    EXPECT_TRUE(contains(run.err, "No graph made a NaN")) << run.err;
    EXPECT_TRUE(Reader(path).graph_numbers().empty());
    EXPECT_LT(read_file(path).size(), 100'000);
  }
}

TEST_F(Record, StoresRepackedWeightsAsTheyWereSet) {
  const Finished run = record({plain, "repacked"}, {}, on_other_ggml("repacking"));
  ASSERT_EQ(run.status, 0) << run.err;
  const Reader reader(path);
  const GraphRecord graph = reader.graph(0);
  EXPECT_EQ(input_of(reader, graph, 0, 1), (Floats{10, 20, 30, 40}));
  EXPECT_EQ(output_of(reader, graph, 0), (Floats{41, 22, 33, 14}));
  EXPECT_EQ(input_of(reader, reader.graph(1), 0, 1), (Floats{5, 6, 7, 8}));
  EXPECT_TRUE(graph.buffers[graph.tensors[tensor_of(graph, 0).sources[1]].buffer].repacked);

  ASSERT_EQ(record({plain, "repacked-unseen"}, {}, on_other_ggml("repacking")).status, 0);
  const NodeRecord node = Reader(path).graph(0).nodes[0];
  EXPECT_EQ(node.inputs[1], no_value);
  EXPECT_TRUE(contains(node.note, "source 1 is repacked")) << node.note;
}

TEST_F(Record, RepackedWeightsOutliveTheMappingThatTheyCameFrom) {
  const Finished run = record({plain, "repacked-from-file"}, {}, on_other_ggml("repacking"));
  ASSERT_EQ(run.status, 0) << run.err;
  const Reader reader(path);
  EXPECT_EQ(input_of(reader, reader.graph(0), 0, 1), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(input_of(reader, reader.graph(1), 0, 1), (Floats{1, 0, 3, 4}));
  EXPECT_EQ(input_of(reader, reader.graph(2), 0, 1), (Floats{0, 1, 2, 3}));

  const NodeRecord after_change = reader.graph(3).nodes[0];
  EXPECT_EQ(after_change.inputs[1], no_value);
  EXPECT_TRUE(contains(after_change.note, "its file has changed")) << after_change.note;
}

TEST_F(Record, FetchesValuesFromADeviceAndNamesFromTheHost) {
  ASSERT_EQ(record({plain, "once"}, {}, on_other_ggml("device")).status, 0);
  expect_model(Reader(path), Reader(path).graph(0));
  ASSERT_EQ(record({plain, "once"}, {}, on_other_ggml("renumbered")).status, 0);
  EXPECT_EQ(tensor_of(Reader(path).graph(0), 0).op, "NEWER_OP");
}

TEST_F(Record, TakesAGgmlWhoseVersionIsNull) {
  ASSERT_EQ(record({plain, "once"}, {}, on_other_ggml("unversioned")).status, 0);
  expect_model(Reader(path), Reader(path).graph(0));
  EXPECT_EQ(Reader(path).graph(0).ggml_version, "");
}

TEST_F(Record, NamesTheLibrariesWhichMakesThemEinloomsOwn) {
  record_unchanged({plain, "once"});
  const std::string info = einloom({"info", path}).out;
  const std::vector<Library> libraries = Reader(path).graph(0).libraries;
  ASSERT_GE(libraries.size(), 2);
  EXPECT_NE(libraries[0].build_id, libraries[1].build_id);
  for (const auto& [name, build_id] : libraries) {
    EXPECT_TRUE(contains(info, name) && contains(info, build_id)) << info;
    const std::string notes =
        run_command({"/usr/bin/env", "readelf", "-n", EINLOOM_GGML_LIBRARIES "/" + name}).out;
    EXPECT_EQ(contains(notes, "Build ID: " + build_id), contains(notes, "Build ID")) << notes;
  }
  EXPECT_EQ(einloom({"check", path, "--device", "ggml:CPU"}).status, 0);
}

TEST_F(Record, RefusesAGgmlWithAnotherTensorLayout) {
  const Finished run = record({plain, "once"}, {}, on_other_ggml("relaid"));
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "out-3: -22 -44 -66 -88\n");
  EXPECT_TRUE(contains(run.err, "struct ggml_tensor")) << run.err;
}

void expect_crash_in_bomb(const Reader& reader, const GraphRecord& graph) {
  expect_model(reader, graph);
  EXPECT_EQ(graph.outcome, Outcome::crashed);
  EXPECT_EQ(graph.nodes[3].state, NodeState::started);
  EXPECT_EQ(input_of(reader, graph, 3, 0), output_of(reader, graph, 2));
  EXPECT_EQ(tensor_of(graph, 3).op_params, TensorRecord().op_params) << "they are pointers";
}

TEST_F(Record, ACrashNamesItsOpAndKeepsWhatCameBefore) {
  const Finished run = record({plain, "crash"});
  EXPECT_EQ(run.status, 137);
  EXPECT_TRUE(contains(run.err, "inside node 3 of graph 1, MAP_CUSTOM1 \"bomb\"")) << run.err;
  const Reader reader(path);
  expect_model(reader, reader.graph(0));
  expect_crash_in_bomb(reader, reader.graph(1));
  EXPECT_TRUE(contains(reader.run().ending, "signal 9"));
  EXPECT_TRUE(contains(run_command({built_program("einloom"), "info", path}).out, "bomb"));
}

TEST_F(Record, StopsAtTheSizeLimitAndLetsTheProgramFinish) {
  const Finished run = record({plain, "large"}, {"--max-size", "3MB"});
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.out, "finished\n");
  EXPECT_TRUE(contains(run.err, "size limit")) << run.err;
  EXPECT_LE(read_file(path).size(), 3'000'000);
  EXPECT_GE(whole_graphs(), 2);
}

TEST_F(Record, KeepsWhatFittedOnAFullDisk) {
  const Finished run =
      record({plain, "large"}, {}, {"/bin/bash", "-c", "ulimit -f 1800; exec \"$@\"", "bash"});
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "finished\n");
  EXPECT_TRUE(contains(run.err, path + ": cannot be written")) << run.err;
  EXPECT_GE(whole_graphs(), 1);
  EXPECT_TRUE(contains(Reader(path).run().notes.at(0), "did not end in order"));
}

TEST_F(Record, TheProgramAndTheFileOutliveAKilledRecorder) {
  // The pipe waits for the orphaned program.
  const Finished run =
      record({plain, "kill-recorder"}, {}, {"/bin/sh", "-c", "\"$@\" | cat", "sh"});
  EXPECT_EQ(run.out, "finished\n");
  EXPECT_GE(whole_graphs(), 5);
}

TEST_F(Record, ReplacesOnlyACaptureOrAnEmptyFile) {
  for (const std::string contents :
       {"GGUF and its tensors", "SQLite format 3 of another program"}) {
    write_file(path, contents);
    const Finished run = record({plain, "once"});
    EXPECT_EQ(run.status, 2);
    EXPECT_EQ(run.out, "") << "the program ran";
    EXPECT_TRUE(contains(run.err, "is not a capture")) << run.err;
    run_command({subject("inside"), "once", path});
    EXPECT_EQ(read_file(path), contents);
  }
  write_file(path, "");
  record_unchanged({plain, "once"});
  record_unchanged({plain, "reuse"});
  EXPECT_EQ(Reader(path).graph_numbers().size(), 6);
  EXPECT_EQ(folder.names(), Words{"my run.einloom"});
}

TEST_F(Record, LeavesAFileThatAppearsBeforeTheFirstGraph) {
  const Finished run = record({"sh", "-c", R"(printf model > "$1"; "$0" once)", plain, path});
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(read_file(path), "model");
}

TEST_F(Record, KeepsTheOldCaptureUnlessItStoresAGraph) {
  record_unchanged({plain, "once"});
  const std::string old = read_file(path);
  EXPECT_TRUE(contains(record({plain, "reuse"}, {"--graphs", "6-"}).err, "is as it was"));
  EXPECT_TRUE(contains(record({plain, "large"}, {"--first-nan"}).err, "is as it was"));
  EXPECT_EQ(record({"sh", "-c", "kill -KILL $PPID"}).status, 137);
  EXPECT_TRUE(read_file(path) == old);

  record_unchanged({plain, "reuse"});
  EXPECT_EQ(folder.names(), Words{"my run.einloom"}) << "what the killed recorder left is gone";
}

TEST_F(Record, ASecondRecorderIsRefused) {
  const std::string second = R"("$1" record -o "$2" -- "$0" reuse; echo "status $?";)";
  const Finished run = record({"sh", "-c", second + R"("$0" once >/dev/null; sleep 0.1;)" + second,
                               plain, built_program("einloom"), path});
  EXPECT_EQ(run.out, "status 2\nstatus 2\n");
  EXPECT_TRUE(contains(run.err, "another program is writing it")) << run.err;
  EXPECT_EQ(Reader(path).graph_numbers().size(), 1);
}

TEST_F(Record, StoresNoSecretAndNoFolderAndSaysWhatItHolds) {
  const Finished run = record(
      {"sh", "-c", R"("$0" once)", plain, "--hf-token", "hf_secret", "-p", "my diary", "-n", "3"});
  EXPECT_TRUE(contains(run.err, "holds the prompt and the weights")) << run.err;
  // Not through a `Reader`, which cleans what it reads.
  Database database(path, Database::Mode::read);
  for (const Table table : {Table::run, Table::graphs}) {
    const std::vector<std::byte> record = decompress(database.get(table, 0), 1 << 20);
    const std::string text(reinterpret_cast<const char*>(record.data()), record.size());
    for (const char* secret : {"hf_secret", "diary", "/subjects/", EINLOOM_GGML_LIBRARIES})
      EXPECT_FALSE(contains(text, secret)) << secret;
    EXPECT_TRUE(contains(text, table == Table::run ? "--hf-token" : "subject.cpp"));
  }
}

TEST_F(Record, PassesOnArgumentsStreamsStatusAndSignals) {
  const std::string script = "\"$0\" once >/dev/null; printf '%s|' \"$@\"; echo oops >&2; exit 7";
  const Finished run = record({"sh", "-c", script, plain, "[a,b]", "--", "-o", "", "a b"});
  EXPECT_EQ(run.status, 7);
  EXPECT_EQ(run.out, "[a,b]|--|-o||a b|");
  EXPECT_TRUE(run.err.starts_with("oops\n")) << run.err;

  EXPECT_EQ(record({"sh", "-c", "\"$0\" once; kill -TERM $PPID; exec sleep 20", plain}).status,
            143);
  expect_model(Reader(path), Reader(path).graph(0));
}

TEST_F(Record, LetsAProgramWithAddressSanitizerStart) {
  const Finished run = run_command({"/usr/bin/env", "ASAN_OPTIONS=verbosity=0",
                                    built_program("einloom"), "record", "-o", path, "--", "sh",
                                    "-c", "\"$0\" once >/dev/null; echo $ASAN_OPTIONS", plain});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.out, "verify_asan_link_order=0:verbosity=0\n");
}

TEST_F(Record, NamesBadUsageBeforeItRunsAnything) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"-o", path, "--", folder / "missing"}, "missing: cannot be run"},
      {{"-o", folder / "no/run.einloom", "--", plain, "once"}, "No such file"},
      {{"-o", folder.path(), "--", plain, "once"}, "is a directory"},
      {{"-o", path, "--graphs", "5-2", "--", plain, "once"}, "rising range"},
      {{"-o", path, "--layers", "1,x", "--", plain, "once"}, "--layers: \"x\""},
      {{"-o", path, "--ops", "ADD,MATMUL", "--", plain, "once"}, "no op \"MATMUL\""},
      {{"-o", path, "--graphs", "last", "--first-nan", "--", plain, "once"}, "each choose one"},
      {{"-o", path, "--model", folder / "no.gguf", "--", plain, "once"}, "no.gguf: cannot be"},
      {{"-o", path, "--max-size", "lots", "--", plain, "once"}, "--max-size"},
      {{"-o", path, plain, "once"}, "Put -- before the program"},
      {{"-o", path}, "name the program"}};
  for (auto [words, cause] : cases) {
    words.insert(words.begin(), {built_program("einloom"), "record"});
    const Finished run = run_command(words);
    EXPECT_EQ(run.status, 2);
    EXPECT_EQ(run.out, "");
    EXPECT_TRUE(contains(run.err, cause)) << run.err;
  }
  EXPECT_TRUE(folder.names().empty());
}

Words lines_of(const std::string& text) {
  std::istringstream stream(text);
  Words lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST(Recorder, ExportsOnlyHooksAndNeedsOnlyLibc) {
  const std::string library = EINLOOM_BINARY_DIR "/lib/libeinloom-record.so";
  const Words symbols =
      lines_of(run_command({"/usr/bin/env", "nm", "-D", "--defined-only", library}).out);
  EXPECT_GT(symbols.size(), 200);
  for (const std::string& symbol : symbols)
    EXPECT_TRUE(contains(symbol, " T ggml_") && !contains(symbol, "ggml_nbytes")) << symbol;
  for (const std::string& line :
       lines_of(run_command({"/usr/bin/env", "readelf", "-d", library}).out))
    EXPECT_TRUE(!contains(line, "(NEEDED)") || contains(line, "[libc.") || contains(line, "[ld-"))
        << line;
}

using Inside = Record;

TEST_F(Inside, RecordsEveryEntryPointWithLinesAndGroups) {
  const Finished run = run_command({subject("inside"), "each-entry", path});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.out, run_command({plain, "each-entry"}).out);
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    const Reader reader(path + std::to_string(entry));
    const GraphRecord graph = reader.graph(0);
    expect_entry(reader, graph, entry);
    expect_site(graph, 0, "add");
    expect_site(graph, 1, "scale");
    expect_site(graph, 2, "neg");
    EXPECT_EQ(graph.stacks[tensor_of(graph, 0).stack].at(0).function, "build");
    EXPECT_EQ(tensor_of(graph, 1).groups, (Words{"block", "inner"}));
    EXPECT_EQ(tensor_of(graph, 2).groups, Words{"block"});
  }
}

TEST_F(Inside, AResetContextInheritsNoSite) {
  ASSERT_EQ(run_command({subject("inside"), "after-reset", path}).status, 0);
  const GraphRecord graph = Reader(path).graph(0);
  EXPECT_EQ(site_text(graph, tensor_of(graph, 0)), "");
  EXPECT_EQ(group_text(tensor_of(graph, 0)), "");
  expect_site(graph, 1, "glu");
  for (int node = 2; node < std::ssize(graph.nodes); ++node) expect_site(graph, node, "conv");
}

TEST_F(Inside, RecordsOnlyTheNextComputeAndKeepsCallbacks) {
  ASSERT_EQ(run_command({subject("inside"), "reuse", path}).status, 0);
  expect_model(Reader(path), Reader(path).graph(0), 0);
  EXPECT_EQ(run_command({subject("inside"), "callbacks", path}).out,
            run_command({plain, "callbacks"}).out);
}

TEST_F(Inside, SaysSoIfNoComputeMetTheRequest) {
  EXPECT_TRUE(contains(run_command({subject("inside"), "computed-unseen", path}).err,
                       path + " is not written"));
  EXPECT_FALSE(contains(run_command({subject("inside"), "once", path}).err, "not written"));
}

TEST_F(Inside, ACrashNamesItsOp) {
  // The pipe waits for the collector.
  run_command({"/bin/sh", "-c", "\"$@\" | cat", "sh", subject("inside"), "crash", path});
  expect_crash_in_bomb(Reader(path), Reader(path).graph(0));
}

TEST_F(Inside, AnUnwritableFileIsReportedAndTheGraphStillRuns) {
  const Finished run = run_command({subject("inside"), "once", folder / "no/run.einloom"});
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.out, "out-3: -22 -44 -66 -88\n");
  EXPECT_TRUE(contains(run.err, "no/run.einloom: cannot be written")) << run.err;
}

TEST(Header, WrapsEveryConstructorOfGgml) {
  const std::string header = read_file(EINLOOM_SOURCE_DIR "/include/einloom/capture.h");
  std::string ggml = read_file(EINLOOM_GGML_HEADERS "/ggml.h");
  std::erase_if(ggml, [](char character) { return character == ' ' || character == '\n'; });
  int count = 0;
  for (std::size_t end = 0;
       (end = ggml.find("(structggml_context*", end + 1)) != std::string::npos;) {
    const std::size_t start =
        ggml.find_last_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", end - 1) + 1;
    const std::string name = ggml.substr(start, end - start);
    if (!ggml.substr(0, start).ends_with("ggml_tensor*") || name == "ggml_get_tensor") continue;
    EXPECT_TRUE(contains(header, "EINLOOM_OP(" + name + ")")) << name;
    ++count;
  }
  EXPECT_GT(count, 200);
}

}  // namespace
}  // namespace einloom::testing
