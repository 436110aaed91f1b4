// The element types that the checker can read: those of einloom's ggml, and those that it borrows
// from the user's.
#pragma once

#include <ggml.h>

#include <optional>
#include <string>
#include <string_view>

#include "capture/records.h"

namespace einloom::inspect {

/// The type with this name, if its elements can be decoded. A borrowed one has a number past
/// GGML_TYPE_COUNT, so ask `traits_of` about it, and never ggml.
std::optional<ggml_type> find_type(std::string_view name);
/// The same, but only if its blocks have the recorded size.
std::optional<ggml_type> find_type(const capture::TensorRecord& tensor);

const ggml_type_traits& traits_of(ggml_type type);

bool is_borrowed(ggml_type type);

/// Whether only ggml can round values to `type`: it is quantized, or a float of 8 bits.
bool is_coded(ggml_type type);

/// Adds the types that only this libggml-base has, for the rest of the process. Call it before any
/// thread reads a value. Throws if it is no such library.
void borrow_types(const std::string& library);

}  // namespace einloom::inspect
