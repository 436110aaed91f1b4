#include "capture/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace einloom::capture {

Digest digest_of(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return digest_with_avx2(bytes.data(), bytes.size());
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

std::string hexadecimal(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[static_cast<int>(byte) >> shift & 15];
  }
  return text;
}

std::string hexadecimal(Digest digest) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, {digest.low, digest.high});
  return hexadecimal(std::as_bytes(std::span(canonical.digest)));
}

std::span<const std::byte> chunk_of(std::span<const std::byte> value, std::size_t index) {
  const std::span<const std::byte> rest = value.subspan(index * chunk_bytes);
  return rest.size() > chunk_bytes ? rest.first(chunk_bytes) : rest;
}

std::vector<Digest> chunk_digests(std::span<const std::byte> value) {
  std::vector<Digest> digests((value.size() + chunk_bytes - 1) / chunk_bytes);
  for (std::size_t index = 0; index < digests.size(); ++index)
    digests[index] = digest_of(chunk_of(value, index));
  return digests;
}

}  // namespace einloom::capture
