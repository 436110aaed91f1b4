#include "capture/writer_module.h"

#include "base/error.h"
#include "capture/collector/collector.h"

namespace einloom::capture {
namespace {

class CollectorSink : public FileSink {
 public:
  explicit CollectorSink(const std::string& path) : collector_({.path = path}) {}

  void send(Message message, std::span<const std::byte> head,
            std::span<const std::byte> body) override {
    payload_.assign(head.begin(), head.end());
    payload_.insert(payload_.end(), body.begin(), body.end());
    collector_.take(0, message, payload_);
    if (message == Message::state) collector_.save_progress();
  }

  bool is_listening() const override { return !collector_.is_stopped(); }

  void finish(std::int64_t graphs_seen) override {
    const Collected collected = collector_.finish(graphs_seen, "");
    if (!collected.failure.empty()) throw Error(collected.failure);
  }

 private:
  Collector collector_;
  std::vector<std::byte> payload_;
};

}  // namespace
}  // namespace einloom::capture

void einloom_require_writable(const std::string& path) { einloom::capture::require_writable(path); }

void einloom_open_file_sink(const std::string& path,
                            std::unique_ptr<einloom::capture::FileSink>& sink) {
  sink = std::make_unique<einloom::capture::CollectorSink>(path);
}
