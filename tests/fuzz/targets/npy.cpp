// The input is an npy file.
#include "storage/npy.h"

#include <fmt/format.h>

#include "fuzz/target.h"

namespace einloom::fuzz {
namespace {

void read_array(std::string_view input) { read_npy_as_weight(bytes_of(input), "input.npy"); }

Seeds npy_seeds() {
  Seeds seeds;
  for (const std::string_view type : {"|b1", "|u1", "<f2", ">i2", "<f4", ">f8", "<i8"}) {
    for (const char* fortran_order : {"False", "True"}) {
      const std::string header = fmt::format(
          "{{'descr': '{}', 'fortran_order': {}, 'shape': (2, 3), }}\n", type, fortran_order);
      seeds.push_back(std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' +
                      header + std::string(6 * (type.back() - '0'), '\0'));
    }
  }
  return seeds;
}

}  // namespace

const Target npy_target{"npy", read_array, npy_seeds};

}  // namespace einloom::fuzz
