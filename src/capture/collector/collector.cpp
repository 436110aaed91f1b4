#include "capture/collector/collector.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/collector/inference.h"
#include "capture/privacy.h"

namespace einloom::capture {
namespace {

constexpr std::int64_t bytes_between_commits = std::int64_t{16} << 20;
constexpr std::chrono::seconds time_between_commits{1};

/// A program that overwrites memory at random may hit the recorder's.
void require_intact(bool condition) {
  if (!condition) fail("the recorder's messages are damaged: the program overwrote its memory");
}

template <class Plain>
Plain take_front(std::span<const std::byte>& payload) {
  Plain plain;
  require_intact(payload.size() >= sizeof plain);
  std::memcpy(&plain, payload.data(), sizeof plain);
  payload = payload.subspan(sizeof plain);
  return plain;
}

template <class Items>
auto& item(Items& items, int index) {
  require_intact(index >= 0 && index < std::ssize(items));
  return items[index];
}

ValueId& place_of(GraphRecord& graph, Slot slot) {
  if (slot.kind == Slot::Kind::initial) return item(graph.tensors, slot.index).initial;
  NodeRecord& node = item(graph.nodes, slot.index);
  if (slot.kind == Slot::Kind::input) return item(node.inputs, slot.source);
  return slot.kind == Slot::Kind::before ? node.before : node.output;
}

std::string node_text(const GraphRecord& graph, int node) {
  const TensorRecord& tensor = item(graph.tensors, item(graph.nodes, node).tensor);
  return fmt::format("node {} of graph {}, {} {:?}", node, graph.number, op_description(tensor),
                     tensor.name);
}

std::string crash_note(const GraphRecord& graph) {
  const auto node = std::ranges::find(graph.nodes, NodeState::started, &NodeRecord::state);
  if (node == graph.nodes.end())
    return fmt::format("The program ended between two nodes of graph {}.", graph.number);
  return fmt::format("The program ended inside {}.", node_text(graph, node - graph.nodes.begin()));
}

}  // namespace

Collector::Collector(CollectorOptions options)
    : options_(std::move(options)), models_(options_.models), matches_(options_.selection) {
  options_.command = public_command(options_.command);
  writer_.emplace(options_.path);
  writer().save(RunRecord{.writer = writer_name(),
                          .command = options_.command,
                          .notes = {"The recording did not end in order: the disk was full, or "
                                    "the recorder was killed. Later graphs are missing."},
                          .model_files = models_.files()});
}

void Collector::guarded(const auto& action) {
  if (!result_.failure.empty()) return;
  try {
    action();
  } catch (const Error& error) {
    result_.failure = error.what();
    is_stopped_ = true;
    writer_.reset();  // back to the last commit
  }
}

void Collector::take(int stream_number, Message message, std::span<const std::byte> payload) {
  if (is_stopped_) return;
  guarded([&] {
    Stream& stream = streams_[stream_number];
    if (message == Message::note)
      return stop({reinterpret_cast<const char*>(payload.data()), payload.size()});
    if (message == Message::graph) return begin_graph(stream, payload);
    require_intact(stream.graph.has_value());
    if (message == Message::chunk) return take_chunk(stream, payload);
    unsaved_bytes_ += std::ssize(payload);
    if (message == Message::value) return take_value(stream, payload);
    if (message == Message::end) return end_graph(stream, take_front<Ending>(payload));
    const auto progress = take_front<Progress>(payload);
    item(stream.graph->nodes, progress.node).state = progress.state;
  });
}

void Collector::begin_graph(Stream& stream, std::span<const std::byte> payload) {
  GraphRecord graph;
  decode(payload, graph);
  for (std::vector<Frame>& stack : graph.stacks) stack = symbols_.resolve(stack);
  remove_folders(graph);
  if (options_.max_bytes > 0) {
    stream.record_bytes = std::ssize(encode(graph));
    if (stop_if_full(stream.record_bytes)) return;
  }
  stream.graph = std::move(graph);
}

void Collector::take_chunk(Stream& stream, std::span<const std::byte> payload) {
  const auto digest = take_front<Digest>(payload);
  if (const std::optional<std::int64_t> place = models_.find(payload)) {
    writer().refer_to_model(digest, *place);
    in_models_.insert(digest);
    return;
  }
  if (stop_if_full(std::ssize(payload))) return;
  writer().add_chunk(digest, payload);
  if (options_.drops_graphs()) stream.of_this_graph.insert(digest);
  unsaved_bytes_ += std::ssize(payload);
}

void Collector::take_value(Stream& stream, std::span<const std::byte> payload) {
  const auto slot = take_front<Slot>(payload);
  std::vector<Digest> chunks;
  while (!payload.empty()) chunks.push_back(take_front<Digest>(payload));
  if (stop_if_full(0)) return;
  place_of(*stream.graph, slot) = writer().add_value(chunks);
  if (options_.drops_graphs()) stream.of_this_graph.insert(chunks.begin(), chunks.end());
  if (!options_.models.empty()) count_copies(*stream.graph, slot, chunks);
}

// A node's input is a leaf or an earlier node, but the values of that node may be left out.
void Collector::count_copies(const GraphRecord& graph, Slot slot, std::span<const Digest> chunks) {
  result_.marks_weights |= std::ranges::any_of(graph.buffers, &BufferRecord::holds_weights);
  int index = slot.kind == Slot::Kind::initial ? slot.index : graph.nodes[slot.index].tensor;
  if (slot.kind == Slot::Kind::input) index = item(item(graph.tensors, index).sources, slot.source);
  const TensorRecord& tensor = item(graph.tensors, index);
  if (tensor.buffer == none || !item(graph.buffers, tensor.buffer).holds_weights) return;
  std::int64_t rest = span_bytes(tensor);
  for (const Digest& chunk : chunks) {
    const auto bytes = std::min<std::int64_t>(rest, chunk_bytes);
    rest -= bytes;
    if (bytes >= ModelIndex::key_bytes && !in_models_.contains(chunk) &&
        copied_.insert(chunk).second)
      result_.copied_bytes += bytes;
  }
}

void Collector::end_graph(Stream& stream, Ending ending) {
  if (!options_.seeks_non_finite) return store_graph(stream, ending.outcome);
  if (ending.non_finite_node == none) return drop_graph(stream);
  std::string note = fmt::format("The first NaN or infinity came from {}.",
                                 node_text(*stream.graph, ending.non_finite_node));
  store_graph(stream, ending.outcome);
  for (auto& [number, other] : streams_)
    if (other.graph) drop_graph(other);
  stop(std::move(note));
}

void Collector::drop_graph(Stream& stream) {
  writer().remove_graph(stream.graph->number);
  stream.graph.reset();
  forget_chunks(stream);
  writer().commit_unfinished();
}

/// After a graph of `stream`: keeps what a stored graph needs, or a recorder will not send again.
void Collector::forget_chunks(Stream& stream) {
  stream.of_last_graph = std::exchange(stream.of_this_graph, {});
  DigestSet needed = of_stored_graphs_;
  for (const auto& [number, other] : streams_) {
    needed.insert(other.of_last_graph.begin(), other.of_last_graph.end());
    needed.insert(other.of_this_graph.begin(), other.of_this_graph.end());
  }
  writer().keep_only(needed);
}

void Collector::store_graph(Stream& stream, Outcome outcome) {
  if (options_.keeps_last && last_stored_ >= 0) {
    if (stream.graph->number < last_stored_) return drop_graph(stream);
    writer().remove_graph(last_stored_);
    of_stored_graphs_.clear();
    matches_ = Matches(options_.selection);
    result_.graphs_stored = 0;
  }
  GraphRecord graph = *std::exchange(stream.graph, std::nullopt);
  graph.outcome = outcome;
  infer_copies(graph);
  writer().save(graph);
  last_stored_ = graph.number;
  matches_.add(graph);
  of_stored_graphs_.insert(stream.of_this_graph.begin(), stream.of_this_graph.end());
  if (options_.keeps_last) forget_chunks(stream);
  const bool has_values = matches_.any() || options_.selection.is_everything();
  has_values ? writer().commit() : writer().commit_unfinished();
  ++result_.graphs_stored;
  unsaved_bytes_ = 0;
  saved_at_ = std::chrono::steady_clock::now();
}

bool Collector::stop_if_full(std::int64_t more_bytes) {
  if (options_.max_bytes == 0) return false;
  // Room for the records that are still to be written, and for the pages that SQLite adds.
  std::int64_t bytes = writer().bytes() + more_bytes + std::int64_t{32} * 1024;
  for (const auto& [number, stream] : streams_) bytes += stream.graph ? stream.record_bytes : 0;
  if (bytes <= options_.max_bytes) return false;
  stop(fmt::format("Recording stopped at the size limit of {} bytes.", options_.max_bytes));
  return true;
}

void Collector::stop(std::string note) {
  is_stopped_ = true;
  result_.notes.push_back(std::move(note));
  for (auto& [number, stream] : streams_) {
    if (!stream.graph) continue;
    // Its program goes on, so no node is to blame.
    for (NodeRecord& node : stream.graph->nodes)
      if (node.state == NodeState::started) node.state = NodeState::not_reached;
    store_graph(stream, Outcome::cut_off);
  }
}

void Collector::end_stream(int stream_number) {
  guarded([&] {
    Stream& stream = streams_[stream_number];
    if (stream.graph) {
      result_.notes.push_back(crash_note(*stream.graph));
      store_graph(stream, Outcome::crashed);
    }
    streams_.erase(stream_number);
  });
}

void Collector::save_progress() {
  const auto now = std::chrono::steady_clock::now();
  if (unsaved_bytes_ == 0) return;
  if (unsaved_bytes_ < bytes_between_commits && now - saved_at_ < time_between_commits) return;
  guarded([&] {
    for (auto& [number, stream] : streams_) {
      if (!stream.graph) continue;
      stream.graph->outcome = Outcome::cut_off;
      writer().save(*stream.graph);
    }
    writer().commit_unfinished();
  });
  unsaved_bytes_ = 0;
  saved_at_ = now;
}

void Collector::add_closing_notes() {
  std::vector<std::string>& notes = result_.notes;
  if (options_.seeks_non_finite && !is_stopped_)
    notes.emplace_back("No graph made a NaN or an infinity.");
  if (result_.graphs_stored == 0) return;
  if (!options_.selection.is_everything()) {
    result_.is_as_asked = matches_.any();
    if (matches_.any())
      notes.push_back(fmt::format("Values were recorded only for {}.", options_.selection.text()));
    if (!matches_.complaint().empty()) notes.push_back(matches_.complaint());
  }
  if (result_.copied_bytes == 0) return;
  // Another model may have a few tensors in common, such as a norm's ones.
  const bool is_another_model = copied_.size() > in_models_.size();
  if (is_another_model) result_.is_as_asked = false;
  notes.push_back(fmt::format(
      "{} bytes of weights are not in the file of --model, and were copied.{}",
      result_.copied_bytes, is_another_model ? " Is it the one that the program loads?" : ""));
}

Collected Collector::finish(std::int64_t graphs_seen, const std::string& ending) {
  result_.graphs_seen = graphs_seen;
  result_.refers_to_models = !in_models_.empty();
  if (graphs_seen == 0) return result_;
  guarded([&] {
    add_closing_notes();
    writer().save(RunRecord{writer_name(), options_.command, ending, graphs_seen, result_.notes,
                            in_models_.empty() ? std::vector<ModelFile>() : models_.files()});
    if (options_.drops_graphs()) {
      writer().keep_only(of_stored_graphs_);
      writer().shrink();
    }
    writer().commit_unfinished();
    result_.bytes = writer().is_in_place() ? writer().bytes() : 0;
    writer_.reset();
  });
  return result_;
}

}  // namespace einloom::capture
