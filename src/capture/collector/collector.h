// Turns the messages of one or more recorders into a capture file.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "capture/collector/model_index.h"
#include "capture/collector/symbols.h"
#include "capture/recorder/protocol.h"
#include "capture/selection.h"
#include "capture/writer.h"

namespace einloom::capture {

struct CollectorOptions {
  std::string path;
  std::vector<std::string> command;
  /// Keep only the first graph that makes a NaN or an infinity.
  bool seeks_non_finite = false;
  /// For the file; 0 for no limit.
  std::int64_t max_bytes = 0;
  /// Keep only the graph with the highest number.
  bool keeps_last = false;
  /// The nodes whose values the recorders send.
  Selection selection;
  /// GGUF files to refer to, in place of storing what they hold.
  std::vector<std::string> models;

  bool drops_graphs() const { return seeks_non_finite || keeps_last; }
};

struct Collected {
  std::int64_t graphs_seen = 0;
  std::int64_t graphs_stored = 0;
  /// 0 if the file is as it was.
  std::int64_t bytes = 0;
  /// What the user should know, each a sentence. The capture has them too.
  std::vector<std::string> notes;
  /// Why the file could not be written to the end; empty if it could.
  std::string failure;
  /// False if the selection chose no node, or the models lack most weights. A note says which.
  bool is_as_asked = true;
  bool refers_to_models = false;
  /// With models: whether the program marks its weights, so that `copied_bytes` counts them all.
  bool marks_weights = false;
  /// Of weights that the models lack.
  std::int64_t copied_bytes = 0;
};

/// Leaves an older capture alone until it has stored a graph. Only the constructor throws.
class Collector {
 public:
  explicit Collector(CollectorOptions options);

  /// `stream` is any number that tells this recorder from the others.
  void take(int stream, Message message, std::span<const std::byte> payload);
  /// The recorder is gone. If it was inside a graph, its program crashed.
  void end_stream(int stream);
  /// Commits the unfinished graphs, if much data or time has passed since that was last done.
  void save_progress();
  /// Whether it wants nothing more.
  bool is_stopped() const { return is_stopped_; }

  Collected finish(std::int64_t graphs_seen, const std::string& ending);

 private:
  struct Stream {
    std::optional<GraphRecord> graph;
    std::int64_t record_bytes = 0;
    // When graphs are dropped, the chunks that the recorder will not send again.
    DigestSet of_last_graph;
    DigestSet of_this_graph;
  };

  void guarded(const auto& action);
  Writer& writer() { return *writer_; }
  void begin_graph(Stream& stream, std::span<const std::byte> payload);
  void take_chunk(Stream& stream, std::span<const std::byte> payload);
  void take_value(Stream& stream, std::span<const std::byte> payload);
  void end_graph(Stream& stream, Ending ending);
  void count_copies(const GraphRecord& graph, Slot slot, std::span<const Digest> chunks);
  void drop_graph(Stream& stream);
  void forget_chunks(Stream& stream);
  void store_graph(Stream& stream, Outcome outcome);
  bool stop_if_full(std::int64_t more_bytes);
  void stop(std::string note);
  void add_closing_notes();

  CollectorOptions options_;
  ModelIndex models_;
  std::optional<Writer> writer_;
  Symbols symbols_;
  std::map<int, Stream> streams_;
  Collected result_;
  DigestSet of_stored_graphs_;
  std::int64_t last_stored_ = -1;
  Matches matches_;
  /// The chunks that lie in a model, and those of weights that were counted as copied.
  DigestSet in_models_, copied_;
  bool is_stopped_ = false;
  std::int64_t unsaved_bytes_ = 0;
  std::chrono::steady_clock::time_point saved_at_ = std::chrono::steady_clock::now();
};

}  // namespace einloom::capture
