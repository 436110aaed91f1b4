#include "models/finetune/base_file.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <tuple>

#include "base/error.h"
#include "storage/checksum.h"

namespace einloom::models {
namespace {

std::atomic<const BaseFile*> watched_base = nullptr;

std::string fingerprint_with(const Checksum& checksum) {
  return fmt::format("a file with checksum {:08x}", checksum.value());
}

/// The weights are read through another mapping, so these pages would count twice as resident.
void add_and_release(Checksum& checksum, const MappedFile& file) {
  constexpr std::size_t piece = std::size_t{1} << 22;
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const std::span bytes = rest.first(std::min(piece, rest.size()));
    checksum.add(bytes);
    file.release(bytes);
    rest = rest.subspan(bytes.size());
  }
}

}  // namespace

BaseFile::BaseFile(const std::string& path, const std::string& remedy)
    : file_(path), complaint_(path + ": it was overwritten during the run. " + remedy) {
  watched_base = this;
  struct sigaction action{};
  action.sa_handler = on_bus_error;
  sigaction(SIGBUS, &action, &old_action_);
}

BaseFile::~BaseFile() { sigaction(SIGBUS, &old_action_, nullptr); }

void BaseFile::on_bus_error(int signal) {
  const BaseFile& base = *watched_base;
  if (!base.has_changed()) {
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

bool BaseFile::has_changed() const {
  return std::ranges::any_of(file_.parts(), &MappedFile::has_changed);
}

std::string BaseFile::fingerprint() const {
  Checksum checksum;
  for (const MappedFile& part : file_.parts()) add_and_release(checksum, part);
  return fingerprint_with(checksum);
}

void BaseFile::require_unchanged() const {
  if (has_changed()) throw Error(complaint_);
}

void BaseFile::require_same(const std::string& fingerprint) const {
  require_unchanged();
  Checksum checksum;
  for (const MappedFile& part : file_.parts()) {
    if (may_exist(part.path())) {
      add_and_release(checksum, MappedFile(part.path()));
    } else {
      add_and_release(checksum, part);
    }
  }
  if (fingerprint_with(checksum) != fingerprint) throw Error(complaint_);
}

}  // namespace einloom::models
