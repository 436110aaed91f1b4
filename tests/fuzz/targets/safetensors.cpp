// The input is a safetensors file.
#include "storage/safetensors.h"

#include "base/error.h"
#include "fuzz/target.h"
#include "storage/tensor_file.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

void read(std::string_view input) {
  // First from the heap, since no sanitizer knows where a mapped file ends.
  for (const SafetensorsEntry& entry : read_safetensors(bytes_of(input), "input")) {
    if (!entry.bytes.empty()) entry.element(element_count(entry.shape) - 1);
  }
  const TensorFile file(testing::write_file(scratch_path("input.safetensors"), input));
  for (const FileTensor& tensor : file.weights())
    ensure(tensor.bytes.size() == tensor.info.type.bytes(), "a tensor has the bytes of its type");
}

Seeds seeds() {
  constexpr std::pair<const char*, int> types_and_bytes[] = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"U16", 2}, {"I16", 2}, {"F16", 2}, {"BF16", 2},
      {"U32", 4},  {"I32", 4}, {"F32", 4}, {"U64", 8}, {"I64", 8}, {"F64", 8}};
  Seeds seeds;
  for (const auto& [type, bytes] : types_and_bytes) {
    const std::string header =
        fmt::format(R"({{"__metadata__":{{"format":"pt"}},)"
                    R"("a":{{"dtype":"{0}","shape":[2,3],"data_offsets":[0,{1}]}},)"
                    R"("b":{{"dtype":"{0}","shape":[],"data_offsets":[{1},{2}]}}}})",
                    type, 6 * bytes, 7 * bytes);
    const std::uint64_t length = header.size();
    seeds.push_back(std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
                    std::string(7 * bytes, '\0'));
  }
  return seeds;
}

}  // namespace

const Target safetensors_target{"safetensors", read, seeds};

}  // namespace einloom::fuzz
