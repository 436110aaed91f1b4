// Compiled for AVX2 on x86-64: hashing is most of a recorder's work.
#include "capture/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace einloom::capture {

Digest digest_with_avx2(const void* bytes, std::size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return {hash.low64, hash.high64};
}

}  // namespace einloom::capture
