// The files of another ggml than einloom's own. Nothing here calls ggml.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace einloom::inspect {

/// The libraries in `folder`, which may also be an install, a build folder or a checkout that has
/// one in build/. libggml-base comes first, and each after those that it needs. Back ends that ggml
/// loads by itself are left out. In place of a folder, a library that has all of ggml inside stands
/// for itself. Throws if there is no ggml.
std::vector<std::string> ggml_libraries(const std::string& folder);

/// The back ends in `folder` that ggml loads by itself.
std::vector<std::string> ggml_plug_ins(const std::string& folder);

/// Throws with the loader's reason. The library stays loaded.
void* load_library(const std::string& path, int flags);

/// The names that a function such as `ggml_op_name` gives to the numbers from 0. No ggml says how
/// many it has, so a process of its own asks until it fails, and stray names may follow the true
/// ones.
std::vector<std::string> listed_names(const std::function<const char*(int)>& name_of);

}  // namespace einloom::inspect
