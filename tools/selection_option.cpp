#include "selection_option.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "ggml_ops/table.h"

namespace einloom::tools {
namespace {

std::string known_op_name(const std::string& typed) {
  std::string name = typed;
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter & 0xff));
  const auto has_name = [&](const ggml_ops::Op& op) {
    return op.name == name || op.family() == name;
  };
  if (std::ranges::none_of(ggml_ops::all_ops(), has_name)) {
    fail("--ops: ggml has no op {:?}. Write names as `einloom info --nodes` shows them: MUL_MAT",
         typed);
  }
  return name;
}

}  // namespace

void add_selection_options(CLI::App& verb, capture::Selection& selection) {
  using Words = std::vector<std::string>;
  const auto add_list = [&](const char* name, const char* help, const auto& take) {
    const auto take_each = [take](const Words& words) { std::ranges::for_each(words, take); };
    verb.add_option_function<Words>(name, take_each, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("LIST");
  };
  add_list("--layers", "Only the nodes of these layers, such as 0-2,29",
           [&](const std::string& word) {
             selection.layers.push_back(capture::parse_range("--layers", word));
           });
  add_list("--ops", "Only the nodes with these ops, such as MUL_MAT,ROPE",
           [&](const std::string& word) { selection.ops.push_back(known_op_name(word)); });
}

}  // namespace einloom::tools
