// The input is an IDX file, plain or gzipped.
#include <einloom/files.h>
#include <zlib.h>

#include "base/error.h"
#include "base/shape.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

void read(std::string_view input) {
  const Array array = load_idx(testing::write_file(scratch_path("input.idx"), input));
  ensure(array.size() == element_count(array.shape()), "an array fills its shape");
}

std::string gzipped(const std::string& contents) {
  const std::string path = scratch_path("seed.gz");
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, contents.data(), contents.size());
  gzclose(file);
  return testing::read_file(path);
}

Seeds seeds() {
  constexpr std::pair<char, int> codes_and_bytes[] = {{0x08, 1}, {0x09, 1}, {0x0B, 2},
                                                      {0x0C, 4}, {0x0D, 4}, {0x0E, 8}};
  Seeds seeds;
  for (const auto& [code, bytes] : codes_and_bytes) {
    std::string file{0, 0, code, 2, 0, 0, 0, 2, 0, 0, 0, 3};
    for (int i = 0; i < 2 * 3 * bytes; ++i) file += static_cast<char>(37 * i % 64);  // within f32
    seeds.insert(seeds.end(), {file, gzipped(file)});
  }
  return seeds;
}

}  // namespace

const Target idx_target{"idx", read, seeds};

}  // namespace einloom::fuzz
