#include <fmt/ranges.h>

#include "base/error.h"
#include "capture/input_file.h"
#include "capture/moshi/doubts.h"
#include "capture/moshi/fusion.h"
#include "capture/source.h"
#include "capture/validate.h"

namespace einloom::capture {
namespace {

constexpr std::int64_t max_json_bytes = std::int64_t{256} << 20;

InputFile open_data(const std::string& path) {
  try {
    return InputFile(path);
  } catch (const Error& error) {
    fail("its values belong in {}: {}", path, error.what());
  }
}

moshi::Entries read_entries(const std::string& path) {
  const InputFile file(path);
  if (file.size() > max_json_bytes) fail("it is past the limit of {} MiB", max_json_bytes >> 20);
  const std::vector<std::byte> text = file.read(0, file.size());
  return moshi::parse_entries({reinterpret_cast<const char*>(text.data()), text.size()});
}

class MoshiSource : public Source {
 public:
  MoshiSource(const moshi::Entries& entries, const std::string& data_path)
      : data_(open_data(data_path)) {
    if (data_.size() != entries.data_bytes) {
      fail("{} has {} bytes, not {}: it is truncated, or from another capture", data_path,
           data_.size(), entries.data_bytes);
    }
    std::int64_t value_bytes = 0;
    translation_ = moshi::translate(entries.list, [&](const moshi::Entry& entry) {
      if (entry.offset + entry.bytes > data_.size())
        fail("its value lies past the end of the data");
      value_bytes += entry.bytes;
      if (value_bytes > data_.size()) fail("the values overlap in the data");
      return
          [this, offset = entry.offset, bytes = entry.bytes] { return data_.read(offset, bytes); };
    });
    validate(translation_.graph);
    moshi::recover_fused_norms(translation_);
    moshi::note_doubts(translation_);
    graph_numbers = {0};
    run = {
        .writer = "moshi.cpp",
        .graphs_seen = 1,
        .notes = {"moshi.cpp leaves out a cpy that is a root of the graph. A node that reads its "
                  "destination, such as a cache, then disagrees with the stale leaf."}};
    sum_up("stale", "moshi.cpp saved stale values");
    sum_up("inexact", "A parameter is inexact, since moshi.cpp writes only six digits,");
  }

  GraphRecord graph(std::int64_t) const override { return translation_.graph; }

  std::vector<std::byte> value(ValueId id, std::int64_t) const override {
    const TensorRecord& tensor = translation_.graph.tensors.at(id - 1);
    std::vector<std::byte> value(span_bytes(tensor));
    scatter(tensor, translation_.elements[id - 1](), value);
    return value;
  }

 private:
  /// Tells the user of the nodes whose notes have `word`, although they may be judged right.
  void sum_up(std::string_view word, std::string_view finding) {
    std::vector<std::size_t> nodes;
    for (std::size_t node = 0; node < translation_.graph.nodes.size(); ++node)
      if (translation_.graph.nodes[node].note.find(word) != std::string::npos)
        nodes.push_back(node);
    if (nodes.empty()) return;
    run.notes.push_back(fmt::format("{} for node{} {}.", finding, nodes.size() > 1 ? "s" : "",
                                    fmt::join(nodes, ", ")));
  }

  InputFile data_;
  moshi::Translation translation_;
};

}  // namespace

std::unique_ptr<Source> open_moshi_capture(const std::string& json_path,
                                           const std::string& data_path) {
  return std::make_unique<MoshiSource>(read_entries(json_path), data_path);
}

}  // namespace einloom::capture
