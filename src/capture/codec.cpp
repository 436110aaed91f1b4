#include "capture/codec.h"

#include <einloom/error.h>

#include <concepts>
#include <type_traits>

namespace einloom::capture {
namespace {

template <class Record, class Plain>
concept Is = std::same_as<std::remove_const_t<Record>, Plain>;

template <class Value>
concept Number = std::is_integral_v<Value> || std::is_enum_v<Value>;

// The order of the fields is the file format. To change it, raise `format_version`.

void fields(auto& visit, Is<Frame> auto& frame) {
  visit(frame.file, frame.line, frame.function, frame.module, frame.address);
}

void fields(auto& visit, Is<BufferRecord> auto& buffer) {
  visit(buffer.name, buffer.size, buffer.holds_weights, buffer.repacked);
}

void fields(auto& visit, Is<TensorRecord> auto& tensor) {
  visit(tensor.name, tensor.op, tensor.function, tensor.type, tensor.block_elements,
        tensor.block_bytes, tensor.ne, tensor.nb, tensor.op_params, tensor.flags, tensor.sources,
        tensor.view_source, tensor.view_offset, tensor.buffer, tensor.buffer_offset, tensor.copy_of,
        tensor.initial, tensor.stack, tensor.groups);
}

void fields(auto& visit, Is<NodeRecord> auto& node) {
  visit(node.tensor, node.device, node.state, node.inputs, node.before, node.output, node.note);
}

void fields(auto& visit, Is<Library> auto& library) { visit(library.name, library.build_id); }

void fields(auto& visit, Is<ModelFile> auto& file) { visit(file.name, file.size, file.checksum); }

void fields(auto& visit, Is<GraphRecord> auto& graph) {
  visit(graph.number, graph.entry, graph.threads, graph.ggml_version, graph.ggml_commit,
        graph.has_compute_flag, graph.outcome, graph.tensors, graph.nodes, graph.buffers,
        graph.stacks);
  if (visit.version >= 2) visit(graph.libraries);
}

void fields(auto& visit, Is<RunRecord> auto& run) {
  visit(run.writer, run.command, run.ending, run.graphs_seen, run.notes);
  if (visit.version >= 2) visit(run.model_files);
}

// These two go only to the recorder.

void fields(auto& visit, Is<Range> auto& range) { visit(range.first, range.last); }

void fields(auto& visit, Is<Selection> auto& selection) { visit(selection.layers, selection.ops); }

class Encoder {
 public:
  void operator()(const auto&... values) { (put(values), ...); }

  static constexpr int version = format_version;
  std::vector<std::byte> bytes;

 private:
  void put_number(std::int64_t number) {
    std::uint64_t rest = (static_cast<std::uint64_t>(number) << 1) ^ (number >> 63);
    for (; rest >= 0x80; rest >>= 7) bytes.push_back(static_cast<std::byte>(rest | 0x80));
    bytes.push_back(static_cast<std::byte>(rest));
  }

  void put(const std::string& text) {
    put_number(std::ssize(text));
    const auto characters = std::as_bytes(std::span(text));
    bytes.insert(bytes.end(), characters.begin(), characters.end());
  }

  template <class Item>
  void put(const std::vector<Item>& items) {
    put_number(std::ssize(items));
    for (const Item& item : items) put(item);
  }

  template <class Item, std::size_t count>
  void put(const std::array<Item, count>& items) {
    for (const Item& item : items) put(item);
  }

  template <class Value>
  void put(const Value& value) {
    if constexpr (Number<Value>) {
      put_number(static_cast<std::int64_t>(value));
    } else {
      fields(*this, value);
    }
  }
};

/// Room for a million nodes. An empty item is one byte in a record, and less once compressed.
constexpr std::size_t max_list_bytes = std::size_t{1} << 30;

class Decoder {
 public:
  Decoder(std::span<const std::byte> bytes, int version) : version(version), rest_(bytes) {}

  void operator()(auto&... values) { (get(values), ...); }
  bool at_end() const { return rest_.empty(); }

  const int version;

 private:
  std::int64_t get_number() {
    std::uint64_t bits = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<std::uint64_t>(rest_.front());
      rest_ = rest_.subspan(1);
      bits |= (byte & 0x7f) << shift;
      if (byte < 0x80) return static_cast<std::int64_t>((bits >> 1) ^ -(bits & 1));
    }
    throw Error("a record ends inside a number");
  }

  std::size_t get_count() {
    const std::int64_t count = get_number();
    if (count < 0 || count > std::ssize(rest_)) throw Error("a record ends inside a list");
    return count;
  }

  void get(std::string& text) {
    const std::size_t size = get_count();
    text.assign(reinterpret_cast<const char*>(rest_.data()), size);
    rest_ = rest_.subspan(size);
  }

  template <class Item>
  void get(std::vector<Item>& items) {
    std::size_t count = get_count();
    list_bytes_ += count * sizeof(Item);
    if (list_bytes_ > max_list_bytes) throw Error("a record's lists are past the limit of 1 GiB");
    for (items.clear(); count > 0; --count) get(items.emplace_back());
  }

  template <class Item, std::size_t count>
  void get(std::array<Item, count>& items) {
    for (Item& item : items) get(item);
  }

  template <class Value>
  void get(Value& value) {
    if constexpr (Number<Value>) {
      const std::int64_t number = get_number();
      value = static_cast<Value>(number);
      if (static_cast<std::int64_t>(value) != number) throw Error("a number is out of range");
    } else {
      fields(*this, value);
    }
  }

  std::span<const std::byte> rest_;
  std::size_t list_bytes_ = 0;
};

std::vector<std::byte> encode_whole(const auto& record) {
  Encoder encoder;
  encoder(record);
  return std::move(encoder.bytes);
}

void decode_whole(std::span<const std::byte> bytes, auto& record, int version) {
  Decoder decoder(bytes, version);
  decoder(record);
  if (!decoder.at_end()) throw Error("a record has bytes past its end");
}

}  // namespace

std::vector<std::byte> encode(const GraphRecord& graph) { return encode_whole(graph); }
std::vector<std::byte> encode(const RunRecord& run) { return encode_whole(run); }
std::vector<std::byte> encode(const std::vector<std::int64_t>& numbers) {
  return encode_whole(numbers);
}
std::vector<std::byte> encode(const Selection& selection) { return encode_whole(selection); }

void decode(std::span<const std::byte> bytes, GraphRecord& graph, int version) {
  decode_whole(bytes, graph, version);
}
void decode(std::span<const std::byte> bytes, RunRecord& run, int version) {
  decode_whole(bytes, run, version);
}
void decode(std::span<const std::byte> bytes, std::vector<std::int64_t>& numbers, int version) {
  decode_whole(bytes, numbers, version);
}
void decode(std::span<const std::byte> bytes, Selection& selection) {
  decode_whole(bytes, selection, format_version);
}

}  // namespace einloom::capture
