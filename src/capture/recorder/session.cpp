#include "capture/recorder/session.h"

#include <algorithm>
#include <utility>

namespace einloom::capture {

std::vector<Digest> Session::send_chunks(std::span<const std::byte> value) {
  std::vector<Digest> digests;
  for (std::size_t at = 0; at < value.size(); at += chunk_bytes) {
    const auto chunk = value.subspan(at, std::min(chunk_bytes, value.size() - at));
    const Digest& digest = digests.emplace_back(digest_of(chunk));
    if (sent_.insert(digest).second) sink_->send(Message::chunk, bytes_of(digest), chunk);
    if (seeks_non_finite_) of_this_graph_.insert(digest);
  }
  return digests;
}

void Session::end_graph(Ending ending) {
  sink_->send(Message::end, bytes_of(ending), {});
  if (seeks_non_finite_) sent_ = std::exchange(of_this_graph_, {});
}

}  // namespace einloom::capture
