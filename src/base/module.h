// Optional parts of einloom, which are libraries beside libeinloom.so. Loading them on demand
// keeps their dependencies out of every program that does not use them.
#pragma once

#include <string>

namespace einloom {

/// The address of `symbol` in the library `file_name`, which stays loaded. Throws an `Error` with
/// the loader's reason.
void* find_in_module(const std::string& file_name, const char* symbol);

}  // namespace einloom
