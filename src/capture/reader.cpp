#include "capture/reader.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/shape.h"
#include "capture/codec.h"
#include "capture/database.h"
#include "capture/digest.h"
#include "capture/input_file.h"
#include "capture/model_files.h"
#include "capture/printable.h"
#include "capture/privacy.h"
#include "capture/ranges.h"
#include "capture/source.h"
#include "capture/validate.h"

namespace einloom::capture {
namespace {

/// Room for a graph of a million nodes.
constexpr std::size_t max_record_bytes = std::size_t{256} << 20;

class EinloomSource : public Source {
 public:
  explicit EinloomSource(const std::string& path) : database_(path, Database::Mode::read) {
    run = record<RunRecord>(Table::run, 0);
    graph_numbers = database_.ids(Table::graphs);
  }

  GraphRecord graph(std::int64_t number) const override {
    GraphRecord graph = record<GraphRecord>(Table::graphs, number);
    if (graph.number != number)
      fail("it is damaged: graph {} is stored as {}", graph.number, number);
    return graph;
  }

  std::vector<std::byte> value(ValueId id, std::int64_t bytes) const override {
    const auto chunks = record<std::vector<std::int64_t>>(Table::contents, id);
    std::vector<std::byte> value;
    if (std::ssize(chunks) == divide_up(bytes, chunk_bytes)) {
      value.reserve(bytes);
      for (const std::int64_t chunk : chunks) {
        const auto append = [&](const auto& part) {
          value.insert(value.end(), part.begin(), part.end());
        };
        const auto size = std::clamp<std::int64_t>(bytes - std::ssize(value), 0, chunk_bytes);
        chunk < 0 ? append(model_bytes(run.model_files, -1 - chunk, size))
                  : append(row(Table::chunks, chunk, chunk_bytes));
      }
    }
    return value;
  }

 private:
  std::vector<std::byte> row(Table table, std::int64_t id, std::size_t limit) const {
    std::unique_lock lock(mutex_);
    const std::vector<std::byte> frame = database_.get(table, id);
    lock.unlock();
    return decompress(frame, limit);
  }

  template <class Record>
  Record record(Table table, std::int64_t id) const {
    const std::vector<std::byte> bytes = row(table, id, max_record_bytes);
    Record record;
    try {
      decode(bytes, record, database_.version());
    } catch (const Error& error) {
      fail("it is damaged: {}", error.what());
    }
    return record;
  }

  mutable std::mutex mutex_;
  mutable Database database_;
};

std::string first_bytes(const std::string& path) {
  const InputFile file(path);
  const std::vector<std::byte> start = file.read(0, std::min<std::int64_t>(file.size(), 64));
  return {reinterpret_cast<const char*>(start.data()), start.size()};
}

std::unique_ptr<Source> open_source(const std::string& path) {
  const auto exists = [](const std::string& name) { return access(name.c_str(), F_OK) == 0; };
  if (!exists(path) && exists(path + ".json"))
    return open_moshi_capture(path + ".json", path + ".tensors");
  const std::string start = first_bytes(path);
  if (start.starts_with("SQLite format 3")) return std::make_unique<EinloomSource>(path);
  const std::string stem = path.substr(0, path.rfind('.'));
  if (path.ends_with(".tensors") && !exists(stem + ".json"))
    fail("its graph belongs in {}.json, which is missing", stem);
  if (path.ends_with(".tensors")) return open_moshi_capture(stem + ".json", path);
  if (start.empty()) fail("it is empty");
  if (path.ends_with(".json")) return open_moshi_capture(path, stem + ".tensors");
  fail("it is not a capture. `einloom record` writes one");
}

template <class Action>
auto reading(const std::string& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: cannot be read: {}", path, printable(error.what()));
  } catch (const std::bad_alloc&) {
    fail("{}: cannot be read: it needs more memory than there is", path);
  }
}

}  // namespace

Reader::Reader(const std::string& path)
    : path_(path), source_(reading(path, [&] { return open_source(path); })) {
  // Older captures hold the whole command line, and whole paths.
  source_->run.command = public_command(source_->run.command);
  // Without any, a verb can still do what needs no weights.
  if (offered_models().empty()) return;
  for (const ModelFile& file : run().model_files)
    reading(path_, [&] { return model_bytes({&file, 1}, 0, 0); });
}

Reader::~Reader() = default;

const RunRecord& Reader::run() const { return source_->run; }

const std::vector<std::int64_t>& Reader::graph_numbers() const { return source_->graph_numbers; }

GraphRecord Reader::graph(std::int64_t number) const {
  if (!std::ranges::binary_search(graph_numbers(), number))
    fail("{}: has no graph {}. `einloom info` lists its graphs", path_, number);
  return reading(path_, [&] {
    GraphRecord graph = source_->graph(number);
    try {
      validate(graph);
    } catch (const Error& error) {
      fail("graph {} is invalid: {}", number, error.what());
    }
    remove_folders(graph);
    return graph;
  });
}

std::vector<std::byte> Reader::value(ValueId id, const TensorRecord& tensor) const {
  const std::int64_t bytes = span_bytes(tensor);
  if (bytes == 0) return {};
  if (id == no_value) fail("{}: holds no value for {:?}", path_, tensor.name);
  return reading(path_, [&] {
    std::vector<std::byte> value = source_->value(id, bytes);
    if (std::ssize(value) != bytes)
      fail("it is damaged: the value of {:?} does not have its {} bytes", tensor.name, bytes);
    return value;
  });
}

std::vector<std::int64_t> choose_graphs(const Reader& reader, std::string_view option,
                                        std::string_view text) {
  std::vector<std::int64_t> numbers = reader.graph_numbers();
  if (text.empty()) return numbers;
  if (text == last_graph && !numbers.empty()) return {numbers.back()};
  const Range range = text == last_graph ? Range() : parse_range(option, text);
  std::erase_if(numbers, [&](std::int64_t number) { return !range.contains(number); });
  if (numbers.empty())
    fail("{}: has no graph {}. `einloom info` lists its graphs", reader.path(), text);
  return numbers;
}

}  // namespace einloom::capture
