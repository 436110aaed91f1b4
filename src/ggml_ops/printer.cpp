#include "ggml_ops/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <utility>

#include "base/text.h"
#include "ggml_ops/table.h"

namespace einloom::ggml_ops {
namespace {

using capture::none;
using capture::TensorRecord;

/// Their constructors take the table's sources, and then its numbers.
constexpr std::string_view regular_ops[] = {
    "PERMUTE",  "CONT",     "CPY",     "CONCAT",        "GET_ROWS", "FILL",
    "ARANGE",   "ARGMAX",   "ADD",     "SUB",           "MUL",      "DIV",
    "SQR",      "SQRT",     "LOG",     "SIN",           "COS",      "SUM",
    "SUM_ROWS", "UNARY",    "CLAMP",   "SILU_BACK",     "MUL_MAT",  "MUL_MAT_ID",
    "NORM",     "RMS_NORM", "L2_NORM", "RMS_NORM_BACK", "OUT_PROD"};

/// The same under these names, but `is_ordinary` does not know what their constructors refuse.
constexpr std::pair<std::string_view, std::string_view> layer_constructors[] = {
    {"CONV_2D", "conv_2d_direct"},
    {"CONV_2D_DW", "conv_2d_dw_direct"},
    {"PAD", "pad_ext"},
    {"MEAN", "mean"},
    {"CUMSUM", "cumsum"}};

class Definition {
 public:
  Definition(const capture::GraphRecord& graph, int tensor, std::span<const std::string> names,
             const Spelling& spelling)
      : graph_(graph),
        node_(graph.tensors[tensor]),
        op_(*find_op(op_description(node_))),
        names_(names),
        name_(names[tensor]),
        spelling_(spelling) {}

  std::string text(bool is_constructed) && {
    std::string made = is_constructed || is_ordinary() ? call() : "";
    if (made.empty() && is_constructed) made = layer_call();
    if (made.empty()) {
      declare(new_tensor());
      assign_structure();
    } else {
      declare(made);
      complete();
    }
    for (std::size_t word = 0; word < left_.size(); ++word) assign_parameter(word);
    return std::move(text_);
  }

 private:
  int source(std::size_t i) const { return i < node_.sources.size() ? node_.sources[i] : none; }
  const TensorRecord& first() const { return graph_.tensors[source(0)]; }
  std::string variable(int tensor) const { return tensor == none ? "NULL" : names_[tensor]; }
  std::string operand(std::size_t i) const { return variable(source(i)); }
  std::string number(int place, std::int64_t value) const {
    return spelling_ ? spelling_(place) : fmt::to_string(value);
  }
  std::string ne(int i) const { return number(slot::ne + i, node_.ne[i]); }
  std::string nb(int i) const { return number(slot::nb + i, node_.nb[i]); }
  std::string extents() const { return fmt::format("{}, {}, {}, {}", ne(0), ne(1), ne(2), ne(3)); }
  std::string type() const { return "GGML_TYPE_" + upper_case(node_.type); }
  std::string new_tensor() const { return function("new_tensor_4d", {type(), extents()}); }
  bool is_cast() const { return node_.op == "CPY" && operand(1) == name_; }
  /// ggml_view_4d keeps the type, and in 1.0 refuses a source with gaps in its rows.
  bool is_plain_view() const {
    return node_.type == first().type && first().nb[0] == node_.block_bytes;
  }

  /// Whether the constructor takes these sources, and gives this type and layout.
  bool is_ordinary() const {
    if (node_.view_source != none || node_.nb != dense_strides(node_) || source(0) == none ||
        node_.sources.size() > op_.sources.size())
      return false;
    if (node_.op == "CPY") return is_cast() && node_.ne == first().ne;
    if (node_.op == "SET_ROWS" || computes_nothing(node_)) return false;
    if (node_.op == "CONT") return node_.type == first().type;
    const bool reads_whole = node_.op == "SCALE" || node_.op == "FILL" || node_.op == "SOFT_MAX";
    for (std::size_t i = 0; i < node_.sources.size(); ++i) {
      if (source(i) == none) continue;
      const TensorRecord& read = graph_.tensors[source(i)];
      const bool is_mask = op_.kind == Kind::attention && i == 3;
      if (read.nb[0] != read.block_bytes || read.nb[1] < read.nb[0]) return false;
      if ((reads_whole || is_mask) && read.nb != dense_strides(read)) return false;
    }
    // Before 0.12, ggml wanted rows to spare in the mask.
    if (op_.kind == Kind::attention && parse_version(graph_.ggml_version) < Version{0, 12})
      return false;
    const bool widens =
        op_.multiplies_matrices() || (node_.op == "GET_ROWS" && first().type != "i32");
    return node_.type == (widens ? "f32" : node_.op == "ARGMAX" ? "i32" : first().type);
  }

  static std::string function(std::string_view name, const std::vector<std::string>& arguments) {
    return fmt::format("ggml_{}(ctx, {})", name, fmt::join(arguments, ", "));
  }

  /// The parameter as an argument. It is then no longer left to set.
  std::string take(std::string_view parameter) {
    const int word = op_.word_of(parameter).value();
    left_[word] = 0;
    return literal(word);
  }

  /// With the first `count` sources and these parameters.
  std::string function(std::string_view name, std::size_t count,
                       const std::vector<std::string_view>& parameters) {
    std::vector<std::string> arguments(count);
    for (std::size_t i = 0; i < count; ++i) arguments[i] = operand(i);
    for (const std::string_view parameter : parameters) arguments.push_back(take(parameter));
    return function(name, arguments);
  }

  /// All integers and floats among the parameters, as arguments.
  std::string take_numbers() {
    std::string text;
    for (const Parameter& parameter : op_.parameters) {
      if (parameter.form == Parameter::Form::integer || parameter.form == Parameter::Form::real)
        text += (text.empty() ? "" : ", ") + take(parameter.name);
    }
    return text;
  }

  /// With all the sources, and then all the numbers.
  std::string regular_call(std::string_view name) {
    std::vector<std::string> arguments(op_.sources.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i] = operand(i);
    if (std::string numbers = take_numbers(); !numbers.empty())
      arguments.push_back(std::move(numbers));
    return function(name, arguments);
  }

  bool is_real(std::size_t word) const {
    return word < op_.parameters.size() && op_.parameters[word].form == Parameter::Form::real;
  }
  std::string literal(std::size_t word) const {
    if (spelling_) return spelling_(slot::op_params + static_cast<int>(word));
    const std::int32_t value = node_.op_params[word];
    return is_real(word) ? c_literal(std::bit_cast<float>(value)) : c_literal(value);
  }

  /// Empty if this knows no constructor.
  std::string call() {
    const std::string& op = node_.op;
    const std::string name = lower_case(op_description(node_));
    if (op == "VIEW") {
      left_ = {};  // they repeat the offset
      const std::string offset = number(slot::offset, node_.view_offset - first().view_offset);
      if (!is_plain_view()) return function("view_1d", {operand(0), "0", offset});
      return function("view_4d", {operand(0), extents(), nb(1), nb(2), nb(3), offset});
    }
    if (op == "RESHAPE" && spelling_) {
      std::vector<std::string> arguments = {operand(0), ne(0), ne(1), ne(2), ne(3)};
      while (arguments.size() > 2 && node_.ne[arguments.size() - 2] == 1) arguments.pop_back();
      return function(fmt::format("reshape_{}d", arguments.size() - 1), arguments);
    }
    if (op == "RESHAPE" || op == "REPEAT" || (op == "CONT" && node_.ne != first().ne))
      return function(name + "_4d", {operand(0), extents()});
    if (is_cast()) return function("cast", {operand(0), type()});
    if (op == "SET_ROWS") return function(name, {operand(2), operand(0), operand(1)});
    if (op == "GET_ROWS_BACK") return function(name, {operand(0), operand(1), new_tensor()});
    if (op == "SCALE")
      return left_[1] == 0 ? function(name, 1, {"s"}) : function("scale_bias", 1, {"s", "b"});
    if (op == "SOFT_MAX") {
      const std::string general = function("soft_max_ext", 2, {"scale", "max_bias"});
      const bool is_plain = node_.sources.size() == 1 &&
                            std::bit_cast<float>(node_.op_params[0]) == 1 &&
                            node_.op_params[1] == 0;
      return is_plain ? function(name, 1, {}) : general;
    }
    if (op == "FLASH_ATTN_EXT" && source(5) == none)
      return function(name, 4, {"scale", "max_bias", "logit_softcap"});
    if (op == "ROPE" && node_.op_params[*op_.word_of("mode")] <= 2) {  // it has no sections
      return function("rope_ext", 3,
                      {"n_dims", "mode", "n_ctx_orig", "freq_base", "freq_scale", "ext_factor",
                       "attn_factor", "beta_fast", "beta_slow"});
    }
    // ggml_xielu stores other numbers than it takes.
    if (!is_among(regular_ops, op) || node_.function == "XIELU") return "";
    return regular_call(name);
  }

  /// The same for the ops that are only called as a constructor made them.
  std::string layer_call() {
    const std::string& op = node_.op;
    for (const auto& [known, constructor] : layer_constructors) {
      if (op == known) return regular_call(constructor);
    }
    if (op == "IM2COL")
      return function("im2col", {operand(0), operand(1), take_numbers(), take("is_2D"), type()});
    if (op == "POOL_2D") {
      const char* pooling = std::exchange(left_[0], 0) == 0 ? "MAX" : "AVG";
      return function("pool_2d",
                      {operand(0), fmt::format("GGML_OP_POOL_{}", pooling), take_numbers()});
    }
    if (op == "ARGSORT") {
      const char* order = std::exchange(left_[0], 0) == 0 ? "ASC" : "DESC";
      return function("argsort", {operand(0), fmt::format("GGML_SORT_ORDER_{}", order)});
    }
    if (op == "UPSCALE") return function("interpolate", {operand(0), extents(), take("mode")});
    if (op == "LEAKY_RELU") return function("leaky_relu", {operand(0), take_numbers(), "0"});
    return "";
  }

  void declare(const std::string& made) {
    text_ = spelling_ ? fmt::format("  struct ggml_tensor * {} = {};\n", name_, made)
                      : c_declaration(node_, name_, made);
  }

  template <class Value>
  std::string assignment(std::string_view field, const Value& value) const {
    return fmt::format(" {}->{} = {};", name_, field, value);
  }
  void add_line(const std::string& statements) { text_ += fmt::format(" {}\n", statements); }

  /// What the constructor cannot set.
  void complete() {
    if (op_.name != node_.op) left_[0] = 0;  // the function
    const int sinks = node_.op == "SOFT_MAX"        ? source(2)
                      : op_.kind == Kind::attention ? source(4)
                                                    : none;
    if (sinks != none)
      add_line(
          fmt::format(" ggml_{}_add_sinks({}, {});", lower_case(node_.op), name_, names_[sinks]));
    if (node_.op != "VIEW") return;
    if (is_plain_view()) {
      if (node_.nb[0] != node_.block_bytes) add_line(assignment("nb[0]", nb(0)));
      return;
    }
    if (node_.type != first().type) add_line(assignment("type", type()));
    for (int i = 0; i < 4; ++i) {
      add_line(assignment(fmt::format("ne[{}]", i), ne(i)) +
               assignment(fmt::format("nb[{}]", i), nb(i)));
    }
  }

  /// All but the parameters, for a new tensor.
  void assign_structure() {
    if (node_.view_source != none) {
      add_line(assignment("view_src", variable(node_.view_source)) +
               assignment("view_offs", number(slot::offset, node_.view_offset)));
    }
    std::string strides;
    for (int i = 0; i < 4; ++i) strides += assignment(fmt::format("nb[{}]", i), nb(i));
    if (node_.nb != dense_strides(node_)) add_line(strides);
    if (node_.op == "NONE") return;
    std::string line = assignment("op", "GGML_OP_" + node_.op);
    for (std::size_t i = 0; i < node_.sources.size(); ++i)
      line += assignment(fmt::format("src[{}]", i), operand(i));
    add_line(line);
    if (op_.name == node_.op) return;
    add_line(assignment("op_params[0]", fmt::format("GGML_{}_OP_{}", node_.op, node_.function)));
    left_[0] = 0;
  }

  void assign_parameter(std::size_t word) {
    if (left_[word] == 0) return;
    const std::string field = fmt::format("op_params[{}]", word);
    const std::string_view meaning = word < op_.parameters.size() ? op_.parameters[word].name : "";
    if (meaning == "precision" && left_[word] == static_cast<int>(Accuracy::f32))
      return add_line(assignment(field, "GGML_PREC_F32") + "  // in any version of ggml");
    if (spelling_ && is_real(word)) {
      return add_line(
          fmt::format(" memcpy(&{}->{}, &(float){{{}}}, 4);", name_, field, literal(word)));
    }
    std::string line =
        assignment(field, number(slot::op_params + static_cast<int>(word), left_[word]));
    if (!meaning.empty()) line += fmt::format("  // {}", meaning);
    add_line(is_real(word) ? fmt::format("{} = {}", line, literal(word)) : line);
  }

  const capture::GraphRecord& graph_;
  const TensorRecord& node_;
  const Op& op_;
  std::span<const std::string> names_;
  const std::string& name_;
  const Spelling& spelling_;
  /// The parameters that no statement has set yet.
  std::array<std::int32_t, 16> left_ = node_.op_params;
  std::string text_;
};

}  // namespace

std::string c_definition(const capture::GraphRecord& graph, int tensor,
                         std::span<const std::string> names, bool is_constructed,
                         const Spelling& spelling) {
  return Definition(graph, tensor, names, spelling).text(is_constructed);
}

// A backslash, or the trigraph for one, would continue the comment on the next line.
std::string c_comment(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::iscntrl(c) != 0 || c == '\\' || c == '?'; }, '_');
  return "// " + text;
}

std::string c_declaration(const TensorRecord& tensor, std::string_view name,
                          std::string_view call) {
  return fmt::format("  struct ggml_tensor * {} = {};  // {} ne=[{}]\n", name, call, tensor.type,
                     fmt::join(tensor.ne, ", "));
}

}  // namespace einloom::ggml_ops
