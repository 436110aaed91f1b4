#include "ggml_ops/linked.h"

#include <dlfcn.h>
#include <ggml-backend.h>

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "ggml_ops/table.h"

namespace einloom::ggml_ops {

Version linked_version() {
  static const Version version = parse_version(ggml_version());
  return version;
}

// New ops go anywhere in the list, and so move some of these. They ascend, so that a shorter list
// differs before it ends.
void require_matching_ggml() {
  constexpr std::pair<ggml_op, std::string_view> landmarks[] = {
      {GGML_OP_MUL_MAT, "MUL_MAT"},   {GGML_OP_ROPE, "ROPE"},   {GGML_OP_POOL_2D, "POOL_2D"},
      {GGML_OP_SSM_SCAN, "SSM_SCAN"}, {GGML_OP_UNARY, "UNARY"}, {GGML_OP_GLU, "GLU"}};
  for (const auto& [op, name] : landmarks) {
    const char* found = ggml_op_name(op);
    if (found == name) continue;
    Dl_info library{.dli_fname = "this program"};
    dladdr(found, &library);
    fail(
        "{} has ggml {}, whose ops differ from those that einloom was built for: it takes {} for "
        "{}. Take it off the library path, or build einloom on it with `make LLAMA_CPP=DIR`",
        library.dli_fname, ggml_version(), name, found);
  }
}

std::string linked_folder() {
  Dl_info library{.dli_fname = ""};
  dladdr(ggml_op_name(GGML_OP_NONE), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

void load_backends() {
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(linked_folder().c_str());
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
}

int precision_word(const ggml_tensor& node) {
  return find_op(ggml_op_name(node.op))->word_of("precision").value();
}

}  // namespace einloom::ggml_ops
