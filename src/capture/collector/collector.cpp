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

Collector::Collector(CollectorOptions options) : options_(std::move(options)) {
  options_.command = public_command(options_.command);
  writer_.emplace(options_.path);
  writer().save(RunRecord{.writer = writer_name(),
                          .command = options_.command,
                          .notes = {"The recording did not end in order: the disk was full, or "
                                    "the recorder was killed. Later graphs are missing."}});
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
  if (stop_if_full(std::ssize(payload))) return;
  writer().add_chunk(digest, payload);
  if (options_.seeks_non_finite) stream.of_this_graph.insert(digest);
  unsaved_bytes_ += std::ssize(payload);
}

void Collector::take_value(Stream& stream, std::span<const std::byte> payload) {
  const auto slot = take_front<Slot>(payload);
  std::vector<Digest> chunks;
  while (!payload.empty()) chunks.push_back(take_front<Digest>(payload));
  if (stop_if_full(0)) return;
  place_of(*stream.graph, slot) = writer().add_value(chunks);
  if (options_.seeks_non_finite) stream.of_this_graph.insert(chunks.begin(), chunks.end());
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
  stream.of_last_graph = std::exchange(stream.of_this_graph, {});
  DigestSet needed = of_stored_graphs_;
  for (const auto& [number, other] : streams_) {
    needed.insert(other.of_last_graph.begin(), other.of_last_graph.end());
    needed.insert(other.of_this_graph.begin(), other.of_this_graph.end());
  }
  writer().keep_only(needed);
  writer().commit_unfinished();
}

void Collector::store_graph(Stream& stream, Outcome outcome) {
  GraphRecord graph = *std::exchange(stream.graph, std::nullopt);
  graph.outcome = outcome;
  infer_copies(graph);
  writer().save(graph);
  writer().commit();
  of_stored_graphs_.merge(stream.of_this_graph);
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

Collected Collector::finish(std::int64_t graphs_seen, const std::string& ending) {
  result_.graphs_seen = graphs_seen;
  if (graphs_seen == 0) return result_;
  guarded([&] {
    if (options_.seeks_non_finite && !is_stopped_)
      result_.notes.emplace_back("No graph made a NaN or an infinity.");
    writer().save(RunRecord{writer_name(), options_.command, ending, graphs_seen, result_.notes});
    if (options_.seeks_non_finite) {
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
