// Finding einloom's other parts, wherever its prefix has been moved to. The build tree has the
// layout of a prefix too: bin/, lib/ and libexec/.
#pragma once

#include <string>
#include <string_view>

namespace einloom {

/// The place of one of einloom's files, such as "lib/libeinloom-record.so".
std::string installed_path(std::string_view name);

/// A file of another project, such as "bin/dot": the one in einloom's prefix, or else the one that
/// CMake `found`, or else its bare name, for the system to search.
std::string dependency_path(std::string_view name, const char* found);

/// The address of `symbol` in the library lib/`file_name`, which stays loaded. Loading it on demand
/// keeps its dependencies out of every program that does not use it. Throws an `Error` with the
/// loader's reason.
void* find_in_module(const std::string& file_name, const char* symbol);

}  // namespace einloom
