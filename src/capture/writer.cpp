#include "capture/writer.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/database.h"
#include "storage/atomic_file.h"
#include "storage/mapped_file.h"
#include "storage/output.h"

namespace einloom::capture {
namespace {

template <class Action>
auto writing(const std::string& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: cannot be written: {}", path, error.what());
  }
}

constexpr OutputKind capture_output{"a capture", has_capture_header};

void remove_database(const std::string& path) {
  unlink(path.c_str());
  unlink((path + "-journal").c_str());
}

struct StoredValue {
  ValueId id = no_value;
  std::vector<std::int64_t> chunks;
};

}  // namespace

std::string writer_name() { return "einloom " EINLOOM_VERSION; }

void require_writable(const std::string& path) {
  const Output can_be_claimed(path, capture_output);
}

struct Writer::State {
  explicit State(const std::string& path)
      : output(path, capture_output),
        path(path),
        destination(behind_links(path)),
        partial(destination + ".partial") {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    database.reset();
    if (!is_in_place) remove_database(partial);
  }

  /// SQLite finds a journal by the file's name. So it must open the file anew, and a journal that
  /// the old capture's killed recorder left would damage this one.
  void move_into_place() {
    output.check_again();
    writing(path, [&] {
      database.reset();
      unlink((destination + "-journal").c_str());
      if (std::rename(partial.c_str(), destination.c_str()) != 0) fail("{}", std::strerror(errno));
      is_in_place = true;
      database.emplace(destination, Database::Mode::append);
    });
  }

  void put(Table table, std::int64_t id, std::span<const std::byte> bytes) {
    writing(path, [&] { database->put(table, id, compress(bytes)); });
  }
  void erase(Table table, std::int64_t id) {
    writing(path, [&] { database->erase(table, id); });
  }

  Output output;
  std::string path, destination, partial;
  std::optional<Database> database;
  bool is_in_place = false;
  std::unordered_map<Digest, std::int64_t, DigestHash> chunks;
  std::unordered_map<Digest, StoredValue, DigestHash> values;  // by the digest of their digests
  std::int64_t last_chunk = 0;
  ValueId last_value = no_value;
};

Writer::Writer(const std::string& path) : state_(std::make_unique<State>(path)) {
  remove_database(state_->partial);  // of a writer that was killed
  writing(path, [&] { state_->database.emplace(state_->partial, Database::Mode::create); });
  copy_permissions(path, state_->partial);
  save(RunRecord{.writer = writer_name()});
}

Writer::~Writer() = default;

ValueId Writer::add_value(std::span<const std::byte> bytes) {
  const std::vector<Digest> digests = chunk_digests(bytes);
  for (std::size_t index = 0; index < digests.size(); ++index)
    add_chunk(digests[index], chunk_of(bytes, index));
  return add_value(digests);
}

void Writer::add_chunk(const Digest& digest, std::span<const std::byte> bytes) {
  if (state_->chunks.contains(digest)) return;
  state_->put(Table::chunks, ++state_->last_chunk, bytes);
  state_->chunks[digest] = state_->last_chunk;
}

void Writer::refer_to_model(const Digest& digest, std::int64_t place) {
  state_->chunks.try_emplace(digest, -1 - place);
}

ValueId Writer::add_value(std::span<const Digest> chunks) {
  if (chunks.empty()) return no_value;
  const Digest digest = digest_of(std::as_bytes(chunks));
  if (const auto known = state_->values.find(digest); known != state_->values.end())
    return known->second.id;
  StoredValue value{.id = ++state_->last_value};
  for (const Digest& chunk : chunks) {
    const auto stored = state_->chunks.find(chunk);
    if (stored == state_->chunks.end()) fail("{}: a value lacks one of its chunks", state_->path);
    value.chunks.push_back(stored->second);
  }
  state_->put(Table::contents, value.id, encode(value.chunks));
  state_->values[digest] = std::move(value);
  return state_->last_value;
}

void Writer::save(const GraphRecord& graph) {
  state_->put(Table::graphs, graph.number, encode(graph));
}

void Writer::save(const RunRecord& run) { state_->put(Table::run, 0, encode(run)); }

void Writer::commit() {
  writing(state_->path, [&] { state_->database->commit(); });
  if (!state_->is_in_place) state_->move_into_place();
}

void Writer::commit_unfinished() {
  writing(state_->path, [&] { state_->database->commit(); });
  if (!state_->is_in_place && !may_exist(state_->path)) state_->move_into_place();
}

bool Writer::is_in_place() const { return state_->is_in_place; }

void Writer::remove_graph(std::int64_t number) { state_->erase(Table::graphs, number); }

void Writer::keep_only(const DigestSet& chunks) {
  std::unordered_set<std::int64_t> removed;
  std::erase_if(state_->chunks, [&](const auto& chunk) {
    return chunk.second > 0 && !chunks.contains(chunk.first) && removed.insert(chunk.second).second;
  });
  for (const std::int64_t id : removed) state_->erase(Table::chunks, id);
  std::erase_if(state_->values, [&](const auto& entry) {
    const StoredValue& value = entry.second;
    const bool is_broken =
        std::ranges::any_of(value.chunks, [&](std::int64_t id) { return removed.contains(id); });
    if (is_broken) state_->erase(Table::contents, value.id);
    return is_broken;
  });
}

void Writer::shrink() {
  writing(state_->path, [&] { state_->database->vacuum(); });
}

std::int64_t Writer::bytes() const { return state_->database->bytes(); }

}  // namespace einloom::capture
