// Reading a capture, which may come from a stranger.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "capture/records.h"

namespace einloom::capture {

class Source;

/// Opens einloom's captures and those of moshi.cpp (the .json, the .tensors, or the name without
/// either). Everything throws an `Error` that names the file if it is damaged or too new. Several
/// threads may use one reader. It gives nothing that capture/privacy.h withholds.
class Reader {
 public:
  /// If any model was offered, throws unless all that the capture refers to were.
  explicit Reader(const std::string& path);
  ~Reader();

  const std::string& path() const { return path_; }
  const RunRecord& run() const;

  /// The numbers of the recorded graphs, ascending.
  const std::vector<std::int64_t>& graph_numbers() const;

  /// A graph without its values, which has passed `validate`.
  GraphRecord graph(std::int64_t number) const;

  /// The `span_bytes(tensor)` bytes of a value. Only an empty tensor's may be `no_value`. One
  /// that lies in a model's file needs `offer_model`.
  std::vector<std::byte> value(ValueId id, const TensorRecord& tensor) const;

 private:
  std::string path_;
  std::unique_ptr<Source> source_;
};

/// The numbers of a capture's graphs in the range `text`, the highest for "last", or all if `text`
/// is empty. Throws if that chooses none.
std::vector<std::int64_t> choose_graphs(const Reader& reader, std::string_view option,
                                        std::string_view text);

}  // namespace einloom::capture
