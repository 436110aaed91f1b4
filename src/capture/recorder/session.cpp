#include "capture/recorder/session.h"

#include <utility>

namespace einloom::capture {

void Session::send_chunks(std::span<const std::byte> value, std::span<const Digest> digests) {
  for (std::size_t index = 0; index < digests.size(); ++index) {
    if (sent_.insert(digests[index]).second)
      sink_->send(Message::chunk, bytes_of(digests[index]), chunk_of(value, index));
  }
  if (wishes_.drops_graphs) of_this_graph_.insert(digests.begin(), digests.end());
}

void Session::end_graph(Ending ending) {
  sink_->send(Message::end, bytes_of(ending), {});
  if (wishes_.drops_graphs) sent_ = std::exchange(of_this_graph_, {});
}

}  // namespace einloom::capture
