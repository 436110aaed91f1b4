#include "storage/output.h"

#include "base/error.h"
#include "storage/atomic_file.h"
#include "storage/mapped_file.h"

namespace einloom {
namespace {

bool is_empty_or_of_kind(const std::string& path, const OutputKind& kind) {
  const MappedFile file(path);
  const std::span<const std::byte> bytes = file.bytes();
  try {
    return bytes.empty() ||
           kind.recognizes({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void require_replaceable(const std::string& path, const OutputKind& kind) {
  require_writable_file(path);
  if (!may_exist(path) || is_empty_or_of_kind(path, kind)) return;
  fail("{}: it exists and is not {}, so it would be lost. Choose another name, or remove it", path,
       kind.name);
}

Output::Output(std::string path, const OutputKind& kind)
    : path_(std::move(path)), kind_(kind), lock_(path_) {
  require_replaceable(path_, kind_);
}

void Output::write(std::string_view contents) const {
  check_again();
  AtomicFile file(path_);
  file.write_at(0, std::as_bytes(std::span(contents)));
  file.commit();
}

}  // namespace einloom
