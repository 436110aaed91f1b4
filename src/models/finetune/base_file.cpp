#include "models/finetune/base_file.h"

#include <unistd.h>

#include <atomic>
#include <string_view>
#include <tuple>

#include "base/error.h"
#include "storage/checksum.h"

namespace einloom::models {
namespace {

std::atomic<const BaseFile*> watched_base = nullptr;

std::string fingerprint_of_file(const MappedFile& file) {
  Checksum checksum;
  checksum.add(file.bytes());
  return fmt::format("a file with checksum {:08x}", checksum.value());
}

}  // namespace

BaseFile::BaseFile(const std::string& path)
    : file_(path),
      complaint_(path +
                 ": it was overwritten during the run. Put the old model back, and the same "
                 "command resumes from the last checkpoint") {
  watched_base = this;
  struct sigaction action{};
  action.sa_handler = on_bus_error;
  sigaction(SIGBUS, &action, &old_action_);
}

BaseFile::~BaseFile() { sigaction(SIGBUS, &old_action_, nullptr); }

void BaseFile::on_bus_error(int signal) {
  const BaseFile& base = *watched_base;
  if (!base.file_.has_changed()) {
    sigaction(signal, &base.old_action_, nullptr);
    std::raise(signal);
    return;
  }
  // Every thread of a kernel comes here, and one of them speaks.
  static std::atomic<bool> is_told = false;
  while (is_told.exchange(true)) pause();
  for (const std::string_view text : {std::string_view("\neinloom: "), {base.complaint_}, {"\n"}})
    std::ignore = write(STDERR_FILENO, text.data(), text.size());
  _exit(2);
}

std::string BaseFile::fingerprint() const { return fingerprint_of_file(file_); }

void BaseFile::require_unchanged() const {
  if (file_.has_changed()) throw Error(complaint_);
}

void BaseFile::require_same(const std::string& fingerprint) const {
  require_unchanged();
  if (may_exist(file_.path()) && fingerprint_of_file(MappedFile(file_.path())) != fingerprint)
    throw Error(complaint_);
}

}  // namespace einloom::models
