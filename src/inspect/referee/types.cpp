#include "inspect/referee/types.h"

#include <dlfcn.h>

#include <bit>
#include <vector>

#include "base/error.h"
#include "base/ggml_types.h"
#include "inspect/replay/libraries.h"

namespace einloom::inspect {
namespace {

/// GGML_TYPE_COUNT itself stands for no tensor.
constexpr int first_borrowed = GGML_TYPE_COUNT + 1;
/// The enumeration can hold no more.
constexpr std::size_t most_borrowed = std::bit_ceil(unsigned{first_borrowed}) - first_borrowed;

std::vector<ggml_type_traits> borrowed_types;

}  // namespace

std::optional<ggml_type> find_type(std::string_view name) {
  if (const std::optional<ggml_type> type = find_ggml_type(name))
    return !ggml_is_quantized(*type) || is_decodable(*type) ? type : std::nullopt;
  for (int i = 0; i < std::ssize(borrowed_types); ++i) {
    if (name == borrowed_types[i].type_name) return static_cast<ggml_type>(first_borrowed + i);
  }
  return std::nullopt;
}

std::optional<ggml_type> find_type(const capture::TensorRecord& tensor) {
  const std::optional<ggml_type> type = find_type(tensor.type);
  const bool fits = type && traits_of(*type).blck_size == tensor.block_elements &&
                    traits_of(*type).type_size == tensor.block_bytes;
  return fits ? type : std::nullopt;
}

const ggml_type_traits& traits_of(ggml_type type) {
  return is_borrowed(type) ? borrowed_types[type - first_borrowed] : *ggml_get_type_traits(type);
}

bool is_borrowed(ggml_type type) { return type >= first_borrowed; }

// ggml does not call its 8-bit floats quantized.
bool is_coded(ggml_type type) {
  const ggml_type_traits& traits = traits_of(type);
  const bool is_half = type == GGML_TYPE_F16 || type == GGML_TYPE_BF16;
  return traits.is_quantized || (traits.to_float != nullptr && !is_half);
}

void borrow_types(const std::string& library) {
  const auto traits = reinterpret_cast<const ggml_type_traits* (*)(int)>(
      dlsym(load_library(library, RTLD_NOW | RTLD_LOCAL), "ggml_get_type_traits"));
  if (traits == nullptr) fail("{} is no ggml that einloom can use", library);
  const std::vector<std::string> names =
      listed_names([&](int number) { return traits(number)->type_name; });
  for (int number = 0; number < std::ssize(names); ++number) {
    const ggml_type_traits& type = *traits(number);
    const bool is_sound = !names[number].empty() && type.blck_size > 0 && type.blck_size <= 4096 &&
                          type.type_size > 0 && type.type_size <= 4096 && type.to_float != nullptr;
    if (is_sound && !find_ggml_type(names[number]) && !find_type(names[number]) &&
        borrowed_types.size() < most_borrowed)
      borrowed_types.push_back(type);
  }
}

}  // namespace einloom::inspect
