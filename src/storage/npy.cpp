#include "storage/npy.h"

#include <einloom/files.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/shape.h"
#include "storage/interchange.h"
#include "storage/mapped_file.h"
#include "storage/narrowing.h"

namespace einloom {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyLayout {
  const SafetensorsType* type = nullptr;
  Shape shape;
  bool big_endian = false;
  bool column_major = false;
  std::span<const std::byte> data;
};

std::string_view as_characters(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The header is a Python dictionary. This is its text from the value of `key` on.
std::string_view npy_field(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail("it is corrupt: its header has no {}", key);
  return header.substr(start);
}

Shape npy_shape(std::string_view text) {
  if (!text.starts_with('(')) fail("it is corrupt: its shape is no tuple");
  text.remove_prefix(1);
  Shape shape;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(", L"), text.size()));  // Python 2 wrote 3L
    if (text.starts_with(')')) return shape;
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || size < 0 || shape.size() == max_rank)
      fail("it is corrupt: its shape must be up to {} whole numbers", max_rank);
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
}

/// `text` starts as "'<f4'" does: with the byte order, the kind and the bytes of an element.
const SafetensorsType& npy_type(std::string_view text) {
  if (text.starts_with('[')) fail("it holds records. Save each field as an array of its own");
  const std::string_view code = text.substr(1, text.find(text.front(), 1) - 1);
  if (code == "|O") fail("it holds pickled Python objects, not an array of numbers");
  const SafetensorsType* type = nullptr;
  if (code.size() == 3) {
    type = find_safetensors_type(code == "|b1" ? "bool"
                                               : fmt::format("{}{}", code[1], 8 * (code[2] - '0')));
  }
  if (type != nullptr) return *type;
  fail("its type {:?} is not supported. Save it as float32 or int32", code.substr(0, 16));
}

NpyLayout npy_layout(std::span<const std::byte> file) {
  const std::string_view text = as_characters(file);
  if (text.starts_with("PK\3\4")) fail("it is a zip archive, as npz is. Unzip it");
  if (!text.starts_with(npy_magic)) fail("it is not an npy file");
  constexpr std::size_t length_offset = 8;
  if (text.size() < length_offset + sizeof(std::uint32_t)) fail("it is truncated");
  const int version = static_cast<unsigned char>(text[npy_magic.size()]);
  if (version < 1 || version > 3) fail("it has npy version {}, but einloom reads 1 to 3", version);
  const std::size_t start = length_offset + (version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, &file[length_offset], start - length_offset);
  if (length > file.size() - start) fail("it is truncated: it ends within its header");

  const std::string_view header = text.substr(start, length);
  const std::string_view type = npy_field(header, "descr");
  NpyLayout layout{&npy_type(type), npy_shape(npy_field(header, "shape")), type[1] == '>',
                   npy_field(header, "fortran_order").starts_with("True"),
                   file.subspan(start + length)};
  const std::size_t bytes = element_count(layout.shape) * layout.type->bytes;
  if (layout.data.size() == bytes) return layout;
  fail("{}: {}{} takes {} bytes, but it has {}",
       layout.data.size() < bytes ? "it is truncated" : "it holds more than one array",
       layout.type->name, to_text(layout.shape), bytes, layout.data.size());
}

std::vector<std::byte> little_endian_rows(const NpyLayout& layout) {
  const std::size_t width = layout.type->bytes;
  const Shape strides = row_major_strides(layout.shape);
  std::vector<std::byte> bytes(layout.data.size());
  for (std::int64_t from = 0, count = element_count(layout.shape); from < count; ++from) {
    std::int64_t to = from;
    if (layout.column_major) {
      to = 0;
      std::int64_t rest = from;
      for (std::size_t axis = 0; axis < strides.size(); rest /= layout.shape[axis++])
        to += rest % layout.shape[axis] * strides[axis];
    }
    const std::span element = std::span(bytes).subspan(to * width, width);
    std::ranges::copy(layout.data.subspan(from * width, width), element.begin());
    if (layout.big_endian) std::ranges::reverse(element);
  }
  return bytes;
}

DType array_dtype(const SafetensorsType& type) {
  if (type.name == "u8") return DType::u8;
  return type.name == "i64" ? DType::i64 : nearest_dtype(type);
}

Array read_npy(std::span<const std::byte> file, const std::string& path,
               DType (*dtype_for)(const SafetensorsType&)) {
  NpyLayout layout;
  try {
    layout = npy_layout(file);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
  std::vector<std::byte> reordered;
  if (layout.big_endian || layout.column_major) {
    reordered = little_endian_rows(layout);
    layout.data = reordered;
  }
  const DType dtype = dtype_for(*layout.type);
  if (dtype == DType::boolean || name_of(dtype) != layout.type->name)
    return narrowed({npy_tensor_name(path), layout.type, layout.shape, layout.data}, dtype, path);
  Array values(dtype, layout.shape);
  std::ranges::copy(layout.data, values.bytes().begin());
  return values;
}

}  // namespace

bool is_npy(std::span<const std::byte> file, std::string_view path) {
  const std::string_view text = as_characters(file);
  return text.starts_with(npy_magic) || (path.ends_with(".npy") && !text.starts_with("GGUF"));
}

std::string npy_tensor_name(const std::string& path) {
  const std::filesystem::path file(path);
  return file.extension() == ".npy" ? file.stem() : file.filename();
}

Array read_npy_as_weight(std::span<const std::byte> file, const std::string& path) {
  return read_npy(file, path, nearest_dtype);
}

Array load_npy(const std::string& path) {
  const MappedFile file(path);
  return read_npy(file.bytes(), path, array_dtype);
}

void save_npy(const std::string& path, const Array& values) {
  if (values.dtype() == DType::bf16) return save_npy(path, values.as(DType::f32));
  write_npy(path, {npy_tensor_name(path), std::string(name_of(values.dtype())), values.shape(),
                   [&] { return std::vector(values.bytes().begin(), values.bytes().end()); }});
}

}  // namespace einloom
