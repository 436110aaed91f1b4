#include <fmt/format.h>

#include <algorithm>

#include "base/shape.h"
#include "notation/diagnosis.h"
#include "notation/solve.h"

namespace einloom::notation {
namespace {

constexpr char ellipsis = '.';

struct Label {
  char letter;  // or `ellipsis`
  Span span;
};

using Labels = std::vector<Label>;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::ptrdiff_t count_of(const Labels& labels, char letter) {
  return std::ranges::count(labels, letter, &Label::letter);
}

class Subscripts {
 public:
  explicit Subscripts(const Call& call) : call_(call) {}

  Solution run() {
    read();
    if (inputs_.size() != call_.shapes.size()) {
      fail(call_, Fault::semantic,
           fmt::format("the subscripts have {}, but the call has {}",
                       counted(inputs_.size(), "input", "inputs"), call_.shapes.size()));
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) lay_out_input(i);
    lay_out_output(output_ ? *output_ : implicit_output());
    for (std::size_t i = 0; i < inputs_.size(); ++i) detach_stretched(i);
    if (solution_.outputs[0].size() > max_rank) {
      fail(call_, Fault::rank, fmt::format("the output has more than {} axes", max_rank));
    }
    if (!checked_product(solution_.sizes_of(axes_of(solution_.outputs[0])))) {
      fail(call_, Fault::size, fmt::format("the output has more than {} elements", max_elements));
    }
    return std::move(solution_);
  }

 private:
  void read() {
    const std::string_view text = call_.text;
    if (text.size() > max_length) {
      fail(call_, Fault::syntax, fmt::format("subscripts have at most {} bytes", max_length));
    }
    for (int at = 0; at < text.size(); ++at) {
      Labels& labels = output_ ? *output_ : inputs_.back();
      if (is_letter(text[at])) {
        labels.push_back({text[at], {at, at + 1}});
      } else if (text.substr(at).starts_with("...") && count_of(labels, ellipsis) == 0) {
        labels.push_back({ellipsis, {at, at + 3}});
        at += 2;
      } else if (text.substr(at).starts_with("->") && !output_) {
        output_.emplace();
        ++at;
      } else if (text[at] == ',' && !output_ && inputs_.size() < max_operands) {
        inputs_.emplace_back();
      } else if (text[at] != ' ') {
        fail(call_, Fault::syntax,
             fmt::format("subscripts are letters and one ... per operand, for up to {} inputs "
                         "and one output, as in ...ij,jk->...ik",
                         max_operands),
             {{at, at + 1}});
      }
    }
  }

  void lay_out_input(std::size_t index) {
    const Labels& labels = inputs_[index];
    const Shape& shape = *call_.shapes[index];
    const std::ptrdiff_t letters = std::ssize(labels) - count_of(labels, ellipsis);
    const std::ptrdiff_t spare = std::ssize(shape) - letters;
    if (spare < 0 || (spare > 0 && letters == std::ssize(labels))) {
      std::vector<Span> spans;
      for (const Label& label : labels) spans.push_back(label.span);
      fail(call_, Fault::rank,
           fmt::format("the {} input has {}, but {}", ordinal(index),
                       counted(shape.size(), "dimension", "dimensions"),
                       counted(letters, "subscript", "subscripts")),
           spans);
    }
    ellipsis_length_ = std::max(ellipsis_length_, spare);
    solution_.inputs.push_back(lay_out(labels, spare));
    for (std::size_t i = 0; i < shape.size(); ++i) note_size(index, i);
  }

  // Ellipses line up at their right ends, so their axes are numbered from there.
  Layout lay_out(const Labels& labels, std::ptrdiff_t ellipsis_length) {
    Layout layout;
    for (const auto& [letter, span] : labels) {
      if (letter != ellipsis) layout.push_back({.axis = axis_named({letter}), .span = span});
      for (std::ptrdiff_t i = ellipsis_length; letter == ellipsis && i > 0; --i) {
        layout.push_back({.axis = axis_named(fmt::format("...[-{}]", i)), .span = span});
      }
    }
    return layout;
  }

  AxisId axis_named(const std::string& name) {
    std::vector<Axis>& axes = solution_.axes;
    const auto id = static_cast<AxisId>(std::ranges::find(axes, name, &Axis::name) - axes.begin());
    if (id == axes.size()) axes.push_back({name, 1, true});
    return id;
  }

  // Size 1 stretches between operands, but not along a diagonal.
  void note_size(std::size_t input, std::size_t dimension) {
    const Layout& layout = solution_.inputs[input];
    const Shape& shape = *call_.shapes[input];
    const AxisId id = layout[dimension].axis;
    const std::int64_t size = shape[dimension];
    const std::int64_t on_diagonal =
        shape[std::ranges::find(layout, id, &Dimension::axis) - layout.begin()];
    Axis& axis = solution_.axes[id];
    if (size != on_diagonal || (size != 1 && axis.size != 1 && size != axis.size)) {
      fail(call_, Fault::size,
           fmt::format("axis {} is {} in the {} input but {} before", axis.name, size,
                       ordinal(input), size != on_diagonal ? on_diagonal : axis.size),
           spans_of(solution_, {id}));
    }
    if (size != 1) axis.size = size;
  }

  Labels implicit_output() const {
    Labels all;
    for (const Labels& input : inputs_) all.insert(all.end(), input.begin(), input.end());
    Labels output{{ellipsis, {}}};
    for (const Label& label : all) {
      if (label.letter != ellipsis && count_of(all, label.letter) == 1) output.push_back(label);
    }
    std::ranges::sort(output, {}, &Label::letter);
    return output;
  }

  void lay_out_output(const Labels& labels) {
    if (ellipsis_length_ > 0 && count_of(labels, ellipsis) == 0) {
      fail(call_, Fault::semantic, "the output lacks the ... of the inputs");
    }
    const std::size_t known = solution_.axes.size();
    solution_.outputs.push_back(lay_out(labels, ellipsis_length_));
    for (const Dimension& dimension : solution_.outputs[0]) {
      Axis& axis = solution_.axes[dimension.axis];
      if (dimension.axis >= known || !axis.bracketed) {
        fail(call_, Fault::semantic,
             fmt::format("axis {} of the output is {}", axis.name,
                         axis.bracketed ? "in no input" : "repeated"),
             {dimension.span});
      }
      axis.bracketed = false;
    }
  }

  void detach_stretched(std::size_t input) {
    for (std::size_t i = 0; i < solution_.inputs[input].size(); ++i) {
      Dimension& dimension = solution_.inputs[input][i];
      if ((*call_.shapes[input])[i] != solution_.size_of(dimension)) {
        dimension.kind = Dimension::Kind::product;
      }
    }
  }

  const Call& call_;
  std::vector<Labels> inputs_ = std::vector<Labels>(1);
  std::optional<Labels> output_;
  std::ptrdiff_t ellipsis_length_ = 0;
  Solution solution_;
};

}  // namespace

Solution solve_subscripts(const Call& call) { return Subscripts(call).run(); }

}  // namespace einloom::notation
