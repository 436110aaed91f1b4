// Reading and writing data files. An error names the file and the cause.
#pragma once

#include <einloom/array.h>

#include <string>

#pragma GCC visibility push(default)
namespace einloom {

/// An IDX file, MNIST's format, plain or gzipped. Unsigned bytes stay u8, other integers become
/// i32, and floats become f32.
Array load_idx(const std::string& path);

/// A file of `numpy.save`, in any byte order and layout. f64 becomes f32, and integers other than
/// u8 and i64 become i32. Throws if a value does not fit.
Array load_npy(const std::string& path);

/// Writes a file for `numpy.load`, which is replaced whole or not at all. bf16 is written as f32.
void save_npy(const std::string& path, const Array& values);

/// The bytes of any file, as a u8 vector.
Array load_bytes(const std::string& path);

/// The bytes of a UTF-8 text of up to 2 GiB, as a u8 vector, without a byte-order mark and with
/// "\n" for every kind of line end.
Array load_text(const std::string& path);

}  // namespace einloom
#pragma GCC visibility pop
