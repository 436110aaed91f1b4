#include "runtime/mapped_weights.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace einloom {
namespace {

void require_intact_weights(const MappedFile* file) {
  if (file == nullptr || !file->has_changed()) return;
  fail(
      "{}: it was overwritten while its weights were in use, so they have changed. Replace such a "
      "file by renaming another onto it, or load it with {{.copy = true}}",
      file->path());
}

}  // namespace

MappedWeights::MappedWeights(std::span<Buffer* const> buffers) {
  std::ranges::copy_if(buffers, std::back_inserter(buffers_), &Buffer::is_lent);
  std::ranges::sort(buffers_, {}, &Buffer::lender);
}

void MappedWeights::require_unchanged() const {
  const MappedFile* checked = nullptr;
  for (const Buffer* buffer : buffers_) {
    if (!buffer->is_lent() || buffer->lender() == checked) continue;
    checked = buffer->lender();
    require_intact_weights(checked);
  }
}

void read_unchanged(const Buffer& buffer, const std::function<void()>& read) {
  const MappedFile* file = buffer.lender();
  require_intact_weights(file);  // one that has shrunk must not be read
  read();
  require_intact_weights(file);
}

}  // namespace einloom
