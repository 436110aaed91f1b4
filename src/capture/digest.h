// Values are cut into chunks, and a chunk is known by its hash.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

namespace einloom::capture {

/// Every chunk of a value but its last has this size. A write to a cache changes only a few.
inline constexpr std::size_t chunk_bytes = std::size_t{64} * 1024;

struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  bool operator==(const Digest&) const = default;
};

struct DigestHash {
  std::size_t operator()(const Digest& digest) const { return digest.low; }
};

using DigestSet = std::unordered_set<Digest, DigestHash>;

Digest digest_of(std::span<const std::byte> bytes);
/// The same digest, for `digest_of` to call where the processor has AVX2.
Digest digest_with_avx2(const void* bytes, std::size_t size);

std::string hexadecimal(std::span<const std::byte> bytes);
/// As `xxh128sum` prints it.
std::string hexadecimal(Digest digest);

/// Chunk number `index` of a value.
std::span<const std::byte> chunk_of(std::span<const std::byte> value, std::size_t index);
std::vector<Digest> chunk_digests(std::span<const std::byte> value);

}  // namespace einloom::capture
