#include "notation/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/shape.h"

namespace einloom::notation {
namespace {

// Control characters become spaces, so that the carets stay under what they mark.
std::string quote_with_carets(std::string_view text, const std::vector<Span>& spans) {
  std::vector<bool> marked(text.size() + 1);
  for (const Span& span : spans) {
    std::fill(marked.begin() + span.begin, marked.begin() + span.end, true);
  }
  std::string quoted = "\n    ";
  std::string carets = quoted;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    quoted += byte < ' ' || byte == 0x7F ? ' ' : text[at];
    if (!is_continuation(text[at])) carets += marked[at] ? '^' : ' ';
  }
  carets.erase(carets.rfind('^') + 1);
  return quoted + carets;
}

std::string list_inputs(const Call& call) {
  std::string text;
  for (std::size_t i = 0; i < call.shapes.size(); ++i) {
    text += i == 0 ? "\n  inputs: " : ", ";
    if (call.shapes[i] && i < call.element_types.size()) text += call.element_types[i];
    text += call.shapes[i] ? to_text(*call.shapes[i]) : "any shape";
  }
  return text;
}

std::string list_sizes(const Call& call) {
  std::string text;
  for (const Size& size : call.sizes) {
    text += text.empty() ? "\n  sizes: " : ", ";
    const bool single = size.lengths.empty() && size.values.size() == 1;
    text += size.name + "=" + (single ? std::to_string(size.values[0]) : to_text(size.values));
  }
  return text;
}

}  // namespace

std::string diagnose(const Call& call, const std::string& message, const std::vector<Span>& spans) {
  const std::string quoted =
      call.text.size() > max_length ? "" : quote_with_carets(call.text, spans);
  return message + quoted + list_inputs(call) + list_sizes(call);
}

void fail(const Call& call, Fault fault, const std::string& message,
          const std::vector<Span>& spans) {
  throw NotationError(fault, diagnose(call, message, spans));
}

void fail_for_unknown_length(const Call& call, const std::vector<Span>& spans) {
  fail(call, Fault::rank,
       "nothing tells how long this ellipsis is; give a list of sizes, as in axis(\"s\", {2, 2})",
       spans);
}

std::vector<Span> spans_of(const Solution& solution, const AxisIds& ids) {
  std::vector<Span> spans;
  for (const auto* side : {&solution.inputs, &solution.outputs}) {
    for (const Layout& layout : *side) {
      for_each_axis(layout, [&](const Dimension& leaf) {
        if (contains(ids, leaf.axis)) spans.push_back(leaf.span);
      });
    }
  }
  return spans;
}

std::string name_axes(const Solution& solution, const AxisIds& ids) {
  std::string text = ids.size() == 1 ? "axis " : "axes ";
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i > 0) text += i + 1 == ids.size() ? " and " : ", ";
    text += solution.axes[ids[i]].name;
  }
  return text;
}

std::string ordinal(std::size_t index) {
  constexpr std::array words{"first", "second", "third", "fourth", "fifth"};
  if (index < words.size()) return words[index];
  constexpr std::array endings{"th", "st", "nd", "rd"};
  const std::size_t number = index + 1;
  const bool regular = number % 100 / 10 == 1 || number % 10 >= endings.size();
  return fmt::format("{}{}", number, endings[regular ? 0 : number % 10]);
}

std::string counted(std::size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string_view text_at(const Call& call, Span span) {
  return call.text.substr(span.begin, span.end - span.begin);
}

}  // namespace einloom::notation
