#include "capture/local_capture.h"

#include "base/error.h"

namespace einloom::capture {
namespace {

class CollectorSink : public Sink {
 public:
  explicit CollectorSink(Collector& collector) : collector_(collector) {}

  void send(Message message, std::span<const std::byte> head,
            std::span<const std::byte> body) override {
    payload_.assign(head.begin(), head.end());
    payload_.insert(payload_.end(), body.begin(), body.end());
    collector_.take(0, message, payload_);
    if (message == Message::state) collector_.save_progress();
  }

  bool is_listening() const override { return !collector_.is_stopped(); }

 private:
  Collector& collector_;
  std::vector<std::byte> payload_;
};

}  // namespace

LocalCapture::LocalCapture(const std::string& path)
    : collector_({.path = path}), session_(std::make_unique<CollectorSink>(collector_)) {}

Job LocalCapture::next_job(std::string entry, OriginOf origin_of) {
  return {&session_, graphs_++, std::move(entry), std::move(origin_of)};
}

void LocalCapture::finish() {
  const Collected collected = collector_.finish(graphs_, "");
  if (!collected.failure.empty()) throw Error(collected.failure);
}

}  // namespace einloom::capture
