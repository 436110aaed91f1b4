// The input is a GGUF file. Its checksum is put right, so that damage reaches the later checks.
#include <ggml-cpp.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "fuzz/target.h"
#include "storage/checksum.h"
#include "storage/gguf_header.h"
#include "storage/tensor_file.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

std::string with_right_checksum(std::string file, const GgufHeader& header) {
  const auto field = header.value_offsets.find(file_format::checksum_key);
  std::int64_t sum = 0;
  if (field == header.value_offsets.end() || field->second + sizeof sum > file.size()) return file;
  std::memcpy(&file[field->second], &sum, sizeof sum);
  Checksum checksum;
  checksum.add(bytes_of(file));
  sum = checksum.value();
  std::memcpy(&file[field->second], &sum, sizeof sum);
  return file;
}

void read(std::string_view input) {
  // First from the heap, since no sanitizer knows where a mapped file ends.
  const GgufHeader header = read_gguf_header(bytes_of(input), "input");
  const TensorFile file(testing::write_file(scratch_path("input.gguf"),
                                            with_right_checksum(std::string(input), header)));
  for (const std::span<const FileTensor> tensors : {file.weights(), file.extras()}) {
    for (const auto& [info, bytes, mapped] : tensors) {
      ensure(!info.quantized.empty() || bytes.size() == info.type.bytes(),
             "a tensor has the bytes of its type");
    }
  }
}

std::string written_by_ggml(ggml_type type) {
  const ggml_context_ptr context(ggml_init({.mem_size = 1 << 16}));
  const gguf_context_ptr file(gguf_init_empty());
  const char* words[] = {"one", "two"};
  const std::int16_t numbers[] = {1, -2, 3};
  gguf_set_val_bool(file.get(), "flag", true);
  gguf_set_val_f32(file.get(), "real", 0.5);
  gguf_set_val_u32(file.get(), GGUF_KEY_GENERAL_ALIGNMENT, GGUF_DEFAULT_ALIGNMENT);
  gguf_set_arr_str(file.get(), "words", words, std::size(words));
  gguf_set_arr_data(file.get(), "numbers", GGUF_TYPE_INT16, numbers, std::size(numbers));
  for (const char* name : words) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context.get(), type, ggml_blck_size(type), 2);
    gguf_add_tensor(file.get(), ggml_set_zero(ggml_set_name(tensor, name)));
  }
  const std::string path = scratch_path("seed.gguf");
  gguf_write_to_file(file.get(), path.c_str(), false);
  return testing::read_file(path);
}

std::string written_by_einloom() {
  const auto zeros = [](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0}); };
  const TensorSource weights[] = {{{"100%", {DType::boolean, {2, 1, 1, 1, 2}}}, zeros},
                                  {{"blocks", {DType::f32, {1, 32}}, "q8_0"}, zeros}};
  const std::string path = scratch_path("seed.gguf");
  write_tensor_file(path, weights, std::span(weights).first(1));
  return testing::read_file(path);
}

Seeds seeds() {
  Seeds seeds = {testing::read_file(data_path("checkpoint-v1.gguf")), written_by_einloom()};
  for (const ggml_type type :
       {GGML_TYPE_F16, GGML_TYPE_F64, GGML_TYPE_I8, GGML_TYPE_I16, GGML_TYPE_I64, GGML_TYPE_Q4_0}) {
    seeds.push_back(written_by_ggml(type));
  }
  return seeds;
}

}  // namespace

const Target gguf_target{"gguf", read, seeds};

}  // namespace einloom::fuzz
