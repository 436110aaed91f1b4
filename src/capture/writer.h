// Writing a capture. docs/capture-format.md describes the file.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "capture/digest.h"
#include "capture/records.h"

namespace einloom::capture {

/// As "einloom 0.1.0".
std::string writer_name();

/// Throws if a `Writer` could not be opened there. Changes nothing.
void require_writable(const std::string& path);

/// Writes beside `path`, and replaces the capture there at the first `commit`. No other writer gets
/// that path meanwhile. What was committed stays readable whatever happens later, and what was not
/// is dropped. Everything throws an `Error` if the file cannot be written, after which the writer
/// is of no more use. For one thread at a time.
class Writer {
 public:
  explicit Writer(const std::string& path);
  ~Writer();

  /// Stores bytes once, however often they are added. Gives `no_value` for none.
  ValueId add_value(std::span<const std::byte> bytes);

  /// The two halves of `add_value`, for bytes that are cut into chunks already.
  void add_chunk(const Digest& digest, std::span<const std::byte> bytes);
  ValueId add_value(std::span<const Digest> chunks);
  /// In place of `add_chunk`, for bytes at `place` in the run's model files, laid end to end.
  void refer_to_model(const Digest& digest, std::int64_t place);

  /// Adds a graph, or replaces the one of its number.
  void save(const GraphRecord& graph);
  void save(const RunRecord& run);
  void commit();
  /// As `commit`, for what is not worth an older capture: it replaces none.
  void commit_unfinished();
  /// Whether the file at `path` is this writer's yet.
  bool is_in_place() const;

  void remove_graph(std::int64_t number);
  /// Removes every stored chunk but these, and the values that needed one of the removed.
  void keep_only(const DigestSet& chunks);
  /// Gives the room of what was removed back to the file system. A commit must follow.
  void shrink();

  /// The file's size once it is committed.
  std::int64_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace einloom::capture
