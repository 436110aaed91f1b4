#include "targets/ggml/splicing/c_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/error.h"
#include "base/ggml_types.h"
#include "base/text.h"
#include "ggml_ops/linked.h"
#include "targets/ggml/host.h"

namespace einloom::ggml_target {
namespace {

/// A backslash, or the trigraph for one, would continue a comment on the next line.
std::string as_comment(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::iscntrl(c) != 0 || c == '\\' || c == '?'; }, '_');
  return "// " + text;
}

std::string layout_text(const ggml_tensor* tensor) {
  return fmt::format("{} ne=[{}]", ggml_type_name(tensor->type), fmt::join(tensor->ne, ", "));
}

/// The statements that make one tensor.
class Statements {
 public:
  using Names = std::unordered_map<const ggml_tensor*, std::string>;

  Statements(const ggml_tensor* tensor, const Names& names)
      : tensor_(tensor), names_(names), name_(names.at(tensor)) {}

  std::string text() const {
    const std::string first = fmt::format("  struct ggml_tensor * {} = {};", name_, call());
    return fmt::format("{}  // {}\n{}", first, layout_text(tensor_), adjustments());
  }

 private:
  std::string source(int index) const {
    return tensor_->src[index] != nullptr ? names_.at(tensor_->src[index]) : "NULL";
  }
  std::string sources() const {
    std::vector<std::string> all;
    for (int i = 0; i < GGML_MAX_SRC && tensor_->src[i] != nullptr; ++i) all.push_back(source(i));
    return fmt::to_string(fmt::join(all, ", "));
  }
  std::string extents() const { return fmt::to_string(fmt::join(tensor_->ne, ", ")); }
  std::int32_t integer(int index) const { return tensor_->op_params[index]; }
  std::string number(int index) const { return c_literal(std::bit_cast<float>(integer(index))); }
  std::size_t view_offset() const { return tensor_->view_offs - tensor_->src[0]->view_offs; }
  bool changes_type() const { return tensor_->type != tensor_->src[0]->type; }

  template <class... Arguments>
  static std::string function(std::string_view name, const Arguments&... arguments) {
    return fmt::format("ggml_{}(ctx, {})", name,
                       fmt::join(std::array{fmt::to_string(arguments)...}, ", "));
  }

  std::string call() const {
    const std::string name = lower_case(ggml_op_desc(tensor_));
    switch (tensor_->op) {
      case GGML_OP_RESHAPE:
      case GGML_OP_REPEAT: return function(name + "_4d", source(0), extents());
      case GGML_OP_VIEW:
        if (changes_type()) return function("view_1d", source(0), 0, view_offset());
        return function("view_4d", source(0), extents(), tensor_->nb[1], tensor_->nb[2],
                        tensor_->nb[3], view_offset());
      case GGML_OP_PERMUTE:
        return function(name, source(0), integer(0), integer(1), integer(2), integer(3));
      case GGML_OP_CPY:
        return tensor_->src[1] == tensor_
                   ? function("cast", source(0), type_constant(tensor_->type))
                   : function(name, sources());
      case GGML_OP_CONCAT: return function(name, sources(), integer(0));
      case GGML_OP_ARANGE: return function(name, number(0), number(1), number(2));
      case GGML_OP_SCALE:
        return integer(1) == 0 ? function(name, source(0), number(0))
                               : function("scale_bias", source(0), number(0), number(1));
      case GGML_OP_CLAMP: return function(name, source(0), number(0), number(1));
      case GGML_OP_FILL:
      case GGML_OP_NORM:
      case GGML_OP_RMS_NORM: return function(name, source(0), number(0));
      case GGML_OP_SET_ROWS: return function(name, source(2), source(0), source(1));
      case GGML_OP_GET_ROWS_BACK:
        return function(name, sources(),
                        function("new_tensor_4d", type_constant(tensor_->type), extents()));
      case GGML_OP_SOFT_MAX:
        if (tensor_->src[2] == nullptr) return function(name, source(0));
        return function("soft_max_ext", source(0), source(1), number(0), number(1));
      case GGML_OP_ROPE:
        return function("rope_ext", sources(), "NULL", integer(1), integer(2), integer(4),
                        number(5), number(6), number(7), number(8), number(9), number(10));
      case GGML_OP_FLASH_ATTN_EXT:
        return function(name, source(0), source(1), source(2), source(3), number(0), number(1),
                        number(2));
      case GGML_OP_CUSTOM:
        return function("custom_4d", type_constant(tensor_->type), extents(), name_ + "_sources",
                        GGML_MAX_SRC - std::ranges::count(tensor_->src, nullptr), "einloom_host_op",
                        "GGML_N_TASKS_MAX", fmt::format("(void *) {:?}", kernel_of(tensor_)));
      default: return function(name, sources());
    }
  }

  /// What the constructor cannot set.
  std::string adjustments() const {
    if (tensor_->op == GGML_OP_MUL_MAT || tensor_->op == GGML_OP_FLASH_ATTN_EXT) {
      return fmt::format("  {}->op_params[{}] = GGML_PREC_F32;  // in any version of ggml\n", name_,
                         ggml_ops::precision_word(*tensor_));
    }
    if (tensor_->op == GGML_OP_SOFT_MAX && tensor_->src[2] != nullptr) {
      return fmt::format("  ggml_soft_max_add_sinks({}, {});\n", name_, source(2));
    }
    if (tensor_->op != GGML_OP_VIEW) return "";
    if (!changes_type()) {
      const bool has_gaps = tensor_->nb[0] != ggml_type_size(tensor_->type);
      return has_gaps ? fmt::format("  {}->nb[0] = {};\n", name_, tensor_->nb[0]) : "";
    }
    std::string text = fmt::format("  {}->type = {};\n", name_, type_constant(tensor_->type));
    for (int i = 0; i < GGML_MAX_DIMS; ++i) {
      text += fmt::format("  {0}->ne[{1}] = {2}; {0}->nb[{1}] = {3};\n", name_, i, tensor_->ne[i],
                          tensor_->nb[i]);
    }
    return text;
  }

  friend std::string step_text(const Step& step, const Names& names);

  const ggml_tensor* tensor_;
  const Names& names_;
  std::string name_;
};

std::string step_text(const Step& step, const Statements::Names& names) {
  const Statements statements(step.tensor, names);
  std::string text;
  if (!step.fallback.empty()) text += "  " + as_comment("on the host: " + step.fallback) + "\n";
  if (!step.rounding.empty()) text += "  " + as_comment("rounds " + step.rounding) + "\n";
  if (step.tensor->op == GGML_OP_CUSTOM) {
    text += fmt::format("  struct ggml_tensor * {}_sources[] = {{{}}};\n", statements.name_,
                        statements.sources());
  }
  return text + statements.text();
}

std::string preamble(std::span<const Step> steps) {
  std::string text = "#include <math.h>\n#include <ggml.h>\n\n";
  const auto is_custom = [](const Step& step) { return step.tensor->op == GGML_OP_CUSTOM; };
  if (std::ranges::none_of(steps, is_custom)) return text;
  return text +
         "// In libeinloom.\n#ifdef __cplusplus\nextern \"C\"\n#endif\n"
         "void einloom_host_op(struct ggml_tensor *, int, int, void *);\n\n";
}

}  // namespace

std::string to_c_text(std::string_view name, std::span<const Parameter> parameters,
                      std::span<const Step> steps, std::span<ggml_tensor* const> results) {
  Statements::Names names;
  std::string text = preamble(steps);
  std::string signature = "struct ggml_context * ctx";
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto& [tensor, meaning] = parameters[i];
    names[tensor] = fmt::format("x{}", i);
    text += as_comment(fmt::format("x{}: {}, contiguous, for {}", i, layout_text(tensor), meaning));
    text += '\n';
    signature += fmt::format(", struct ggml_tensor * x{}", i);
  }
  const bool single = results.size() == 1;
  if (!single) signature += ", struct ggml_tensor ** results";
  text += fmt::format("{} {}({}) {{\n", single ? "struct ggml_tensor *" : "void", name, signature);

  std::string site;
  for (const Step& step : steps) {
    names[step.tensor] = fmt::format("t{}", &step - steps.data());
    const std::string here = step.origin ? to_text(*step.origin) + ": " + step.origin->call : "";
    if (here != site && !here.empty()) text += "  " + as_comment(here) + "\n";
    site = here;
    text += step_text(step, names);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string& result = names.at(results[i]);
    text += single ? fmt::format("  return {};\n", result)
                   : fmt::format("  results[{}] = {};\n", i, result);
  }
  return text + "}\n";
}

}  // namespace einloom::ggml_target
