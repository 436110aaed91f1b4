#include "capture/local_capture.h"

#include "base/error.h"
#include "base/module.h"
#include "capture/writer_module.h"

namespace einloom::capture {
namespace {

template <class Function>
Function* find_in_writer(const char* symbol) {
  try {
    return reinterpret_cast<Function*>(find_in_module("libeinloom-writer.so", symbol));
  } catch (const Error& error) {
    fail("recording needs libeinloom-writer.so, beside libeinloom.so: {}", error.what());
  }
}

std::unique_ptr<FileSink> open_file_sink(const std::string& path) {
  std::unique_ptr<FileSink> sink;
  find_in_writer<decltype(einloom_open_file_sink)>("einloom_open_file_sink")(path, sink);
  return sink;
}

}  // namespace

void LocalCapture::require_writable(const std::string& path) {
  find_in_writer<decltype(einloom_require_writable)>("einloom_require_writable")(path);
}

LocalCapture::LocalCapture(const std::string& path) : session_(open_file_sink(path)) {}

Job LocalCapture::next_job(std::string entry, OriginOf origin_of) {
  return {&session_, graphs_++, std::move(entry), std::move(origin_of)};
}

void LocalCapture::finish() { static_cast<FileSink&>(session_.sink()).finish(graphs_); }

}  // namespace einloom::capture
