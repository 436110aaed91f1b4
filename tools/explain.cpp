// einloom explain OP EXPR SHAPE... [AXIS=N...]
#include <fmt/ranges.h>

#include <charconv>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "base/quantized.h"
#include "ir/text.h"
#include "ops/notation/request.h"
#include "print_json.h"
#include "targets/ggml/lowering/scalars.h"
#include "targets/ggml/splicing/recipe.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using notation::Family;

struct Question {
  std::string operation, expression;
  std::vector<std::string> words;
  bool keepdims = false;
  bool json = false;
};

/// The integers of `list`, which is a part of `word`.
Shape integers_in(std::string_view list, char separator, std::string_view word) {
  Shape integers;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(separator, start), list.size());
    const auto [stop, error] =
        std::from_chars(list.data() + start, list.data() + end, integers.emplace_back());
    if (error != std::errc() || stop != list.data() + end) {
      fail(
          "cannot read {:?}. A shape is written as 32x768, f16:32x768 or scalar, and a size as "
          "h=8 or p=2,2",
          word);
    }
    start = end + 1;
  }
  return integers;
}

/// The operands and sizes of a question, as a trace takes them.
class NotationArguments {
 public:
  explicit NotationArguments(const Question& question)
      : question_(question),
        family_(notation::operation_named(question.operation).signature.family),
        shapes_(std::ranges::count_if(question.words, is_shape)) {
    for (const std::string& word : question.words)
      is_shape(word) ? add_shape(word) : add_size(word);
    if (question.keepdims) list.emplace_back(ReduceOptions{.keepdims = true});
  }

  std::shared_ptr<Builder> builder = std::make_shared<Builder>();
  std::vector<detail::Argument> list;
  std::vector<ggml_type> storage;  // of each operand

 private:
  static bool is_shape(const std::string& word) { return word.find('=') == std::string::npos; }

  /// Coordinates and labels are integers.
  std::string default_type() const {
    const std::size_t index = storage.size();
    const bool is_index = (family_ == Family::lookup && index > 0) ||
                          (family_ == Family::update && index > 0 && index + 1 < shapes_) ||
                          (family_ == Family::classification && index == 1);
    return is_index ? "i32" : "f32";
  }

  void add_shape(const std::string& word) {
    const std::size_t colon = word.find(':');
    const std::string type = colon == std::string::npos ? default_type() : word.substr(0, colon);
    const std::string sizes = word.substr(colon + 1);
    const Shape shape = sizes == "scalar" ? Shape() : integers_in(sizes, 'x', word);
    element_count(shape);  // throws past the limits
    storage.push_back(ggml_type_named(type));
    DType dtype = DType::f32;
    for (DType plain : {DType::f16, DType::bf16, DType::i32}) {
      if (type == name_of(plain)) dtype = plain;
    }
    if (storage.back() != ggml_target::storage_for(dtype)) quantized_format(type);  // or throws
    list.emplace_back(Operand(builder->argument({dtype, shape})));
  }

  void add_size(const std::string& word) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const Shape sizes = integers_in(std::string_view(word).substr(equals + 1), ',', word);
    if (name == "shift" && question_.operation == "roll") {
      list.emplace_back(Shift{sizes});
    } else {
      list.emplace_back(sizes.size() == 1 ? axis(name, sizes[0]) : axis(name, sizes));
    }
  }

  const Question& question_;
  Family family_;
  std::size_t shapes_;
};

/// Axes that always stay together may have no sizes of their own, and then share one.
std::vector<notation::Size> solved_axes(const lowering::Request& request,
                                        const notation::Solution& solution) {
  std::vector<notation::Size> together;
  for (const notation::Axis& axis : solution.axes) {
    const bool is_new = std::ranges::count(together, axis.name, &notation::Size::name) == 0;
    if (is_new && axis.size > 0) together.push_back({axis.name, {}, {axis.size}});
  }
  if (request.operation().name == "einsum") return together;
  try {
    return request.solve_axes();
  } catch (const NotationError&) {
    return together;
  }
}

struct Answer {
  std::vector<notation::Size> axes;
  std::vector<Shape> outputs;
  std::string graph, code;  // empty for a shape query or a vmap, which have no nodes of their own
};

Answer answer(const Question& question) {
  NotationArguments arguments(question);
  const Pattern pattern(question.expression);
  const lowering::Request request(question.operation, pattern, arguments.list);
  const Origin origin = {.site = {"command line"}, .call = question.operation};
  const OriginScope scope(*arguments.builder, std::make_shared<const Origin>(origin));
  if (arguments.storage.empty()) fail("give the shape of each input, as in 32x768");
  const notation::Solution solution = request.solve();
  Answer answer = {solved_axes(request, solution)};
  for (const notation::Layout& output : solution.outputs) {
    answer.outputs.push_back(solution.shape_of(output));
  }
  if (!request.has_plain_lowering()) return answer;
  const ir::Graph traced =
      arguments.builder->finish(detail::call_notation(question.operation, pattern, arguments.list));
  answer.graph = ir::to_text(ggml_target::lower_for_splicing(traced));
  answer.code = ggml_target::recipe_as_c("build_" + question.operation, traced, arguments.storage);
  return answer;
}

void print_as_json(const Answer& answer) {
  auto axes = Json::object();
  for (const notation::Size& size : answer.axes) {
    axes[size.name] = size.values;
    if (size.lengths.empty()) axes[size.name] = size.values[0];
  }
  const Json object = {
      {"axes", axes}, {"outputs", answer.outputs}, {"graph", answer.graph}, {"ggml", answer.code}};
  print_json(object);
}

void print_text(const Answer& answer) {
  fmt::println("axes:");
  for (const notation::Size& size : answer.axes) {
    fmt::println("  {} = {}", size.name, fmt::join(size.values, ", "));
  }
  for (const Shape& shape : answer.outputs) fmt::println("  output {}", to_text(shape));
  if (!answer.graph.empty()) fmt::print("\ngraph:\n{}\nggml:\n{}", answer.graph, answer.code);
}

}  // namespace

void add_explain(CLI::App& app) {
  const auto question = std::make_shared<Question>();
  CLI::App* verb =
      app.add_subcommand("explain", "Show an expression's axes, its graph and its ggml calls in C");
  verb->add_option("OP", question->operation, "An operation of the notation, such as dot")
      ->required();
  verb->add_option("EXPR", question->expression, "An expression, such as \"b [c], d [c] -> b d\"")
      ->required();
  verb->add_option("SHAPE", question->words,
                   "Each input's shape (32x768, q4_K:3072x768, scalar), then any axis sizes (h=8, "
                   "p=2,2), and shift=1 for roll")
      ->required();
  verb->add_flag("--keepdims", question->keepdims, "Keep reduced axes with size 1");
  verb->add_flag("--json", question->json, "Print one JSON object");
  add_epilogue(*verb,
               {.example = "dot \"b [c], d [c] -> b d\" 32x768 3072x768", .page = "ggml.md"});
  verb->callback([question] { (question->json ? print_as_json : print_text)(answer(*question)); });
}

}  // namespace einloom::tools
