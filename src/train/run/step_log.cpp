#include "train/run/step_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "storage/mapped_file.h"

namespace einloom {
namespace {

constexpr std::string_view header =
    "step,epoch,examples,loss,accuracy,rate,gradient_norm,validation_loss,validation_accuracy,"
    "seconds";

/// The length of the header and of the whole rows up to `last_step`, or 0 if there is no header.
std::size_t length_to_keep(const std::string& path, std::int64_t last_step) {
  if (!may_exist(path)) return 0;
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  // A spreadsheet that saved the log may have added a byte-order mark.
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  const std::string_view start =
      text.substr(text.starts_with(mark) ? mark.size() : 0, header.size());
  if (!header.starts_with(start)) {
    fail("{}: it exists and is no training log, so it is not overwritten. A log starts with {:?}",
         path, header);
  }
  std::size_t kept = text.find('\n') + 1;
  for (std::size_t end = 0; (end = text.find('\n', kept)) != std::string_view::npos;
       kept = end + 1) {
    std::int64_t step = 0;
    std::from_chars(text.data() + kept, text.data() + end, step);
    if (step > last_step) break;
  }
  return kept;
}

}  // namespace

StepLog::StepLog(std::string path) : path_(std::move(path)) {
  if (!path_.empty()) length_to_keep(path_, 0);
}

StepLog::~StepLog() {
  if (descriptor_ >= 0) close(descriptor_);
}

void StepLog::continue_after(std::int64_t step) {
  if (path_.empty()) return;
  const std::size_t kept = length_to_keep(path_, step);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0 || ftruncate(descriptor_, kept) != 0) {
    fail("{}: cannot be written: {}", path_, std::strerror(errno));
  }
  if (kept == 0) append(fmt::format("{}\n", header));
  previous_ = std::chrono::steady_clock::now();
}

void StepLog::add(const StepReport& report, std::int64_t examples, const Results& validation) {
  if (descriptor_ < 0) return;
  const auto now = std::chrono::steady_clock::now();
  fmt::memory_buffer row;
  const fmt::appender end(row);
  fmt::format_to(end, "{},{},{},", report.step, report.epoch, examples);
  for (const double value :
       {report.results.loss(), report.results.accuracy(), report.rate, report.gradient_norm,
        validation.count() > 0 ? validation.loss() : NAN, validation.accuracy()}) {
    if (!std::isnan(value)) fmt::format_to(end, "{}", static_cast<float>(value));
    row.push_back(',');
  }
  fmt::format_to(end, "{:.6f}\n", std::chrono::duration<double>(now - previous_).count());
  append({row.data(), row.size()});
  previous_ = now;
}

void StepLog::append(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor_, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("{}: cannot be written: {}", path_, std::strerror(errno));
    text.remove_prefix(written);
  }
}

}  // namespace einloom
