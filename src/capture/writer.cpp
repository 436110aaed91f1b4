#include "capture/writer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/database.h"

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

struct StoredValue {
  ValueId id = no_value;
  std::vector<std::int64_t> chunks;
};

}  // namespace

std::string writer_name() { return "einloom " EINLOOM_VERSION; }

void require_writable(const std::string& path) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    fail("{}: cannot be written: it is {}", path,
         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  // The journal goes beside the file.
  const std::string directory = path.substr(0, path.rfind('/') + 1) + ".";
  if (access(directory.c_str(), W_OK) != 0 || (exists && access(path.c_str(), W_OK) != 0))
    fail("{}: cannot be written: {}", path, std::strerror(errno));
}

struct Writer::State {
  void put(Table table, std::int64_t id, std::span<const std::byte> bytes) {
    writing(path, [&] { database.put(table, id, compress(bytes)); });
  }
  void erase(Table table, std::int64_t id) {
    writing(path, [&] { database.erase(table, id); });
  }

  std::string path;
  Database database;
  std::unordered_map<Digest, std::int64_t, DigestHash> chunks;
  std::unordered_map<Digest, StoredValue, DigestHash> values;  // by the digest of their digests
  std::int64_t last_chunk = 0;
  ValueId last_value = no_value;
};

Writer::Writer(const std::string& path) {
  require_writable(path);
  state_ = writing(path, [&] {
    return std::make_unique<State>(State{path, Database(path, Database::Mode::create)});
  });
  save(RunRecord{.writer = writer_name()});
  commit();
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
  writing(state_->path, [&] { state_->database.commit(); });
}

void Writer::remove_graph(std::int64_t number) { state_->erase(Table::graphs, number); }

void Writer::keep_only(const DigestSet& chunks) {
  std::unordered_set<std::int64_t> removed;
  std::erase_if(state_->chunks, [&](const auto& chunk) {
    return !chunks.contains(chunk.first) && removed.insert(chunk.second).second;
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
  writing(state_->path, [&] { state_->database.vacuum(); });
}

std::int64_t Writer::bytes() const { return state_->database.bytes(); }

}  // namespace einloom::capture
