#include "models/finetune/graph/inputs.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/primitives.h"

namespace einloom::models {
namespace {

[[noreturn]] void fail_for_unknown_input(std::span<const GraphTensor> graph, int index) {
  const auto reader = std::ranges::find_if(
      graph, [&](const GraphTensor& node) { return std::ranges::count(node.sources, index) > 0; });
  fail("llama.cpp fills the input {:?} of its {} {:?} by a rule that einloom does not know",
       std::string_view(graph[index].tensor.name), ggml_op_desc(&reader->tensor),
       std::string_view(reader->tensor.name));
}

}  // namespace

double GraphInput::value_of(Part part, const Snapshot& batch, std::int64_t token) {
  switch (part) {
    case Part::tokens: return batch.tokens[token];
    case Part::positions: return static_cast<double>(token % batch.width);
    case Part::count: return static_cast<double>(token);
    case Part::zeros: break;
  }
  return 0;
}

GraphInput::GraphInput(std::span<const Snapshot> snapshots, std::size_t index) {
  const Array& last = snapshots.back().tensors[index].contents;
  const auto always = [&](const auto& holds) {
    return std::ranges::all_of(snapshots, [&](const Snapshot& batch) {
      return holds(batch, batch.tensors[index].contents.values());
    });
  };
  const std::vector<double> last_values = last.values();
  if (always([&](auto&, const auto& values) { return values == last_values; })) {
    constant_ = last;
    return;
  }
  const auto is_zeros = [](auto&, const auto& values) {
    return std::ranges::count(values, 0) == std::ssize(values);
  };
  if (!is_float(last.dtype()) && always(is_zeros)) return;

  const std::int64_t count = last.size() / snapshots.back().width;
  const auto always_has = [&](std::int64_t section, const auto& expected) {
    return always([&](const Snapshot& batch, const std::vector<double>& values) {
      const std::int64_t tokens = std::ssize(batch.tokens);
      bool has = std::ssize(values) == count * tokens;
      for (std::int64_t i = 0; has && i < tokens; ++i)
        has = values[section * tokens + i] == expected(batch, i);
      return has;
    });
  };
  for (std::int64_t section = 0; section < count; ++section) {
    for (const Part part : {Part::tokens, Part::positions, Part::count, Part::zeros}) {
      if (is_float(last.dtype()) || !always_has(section, std::bind_front(value_of, part))) continue;
      parts_.push_back(part);
    }
  }
  if (count > 0 && std::ssize(parts_) == count) return;
  const auto by_position = [&](const Snapshot& batch, std::int64_t i) {
    return last_values[i % batch.width];
  };
  if (count != 1 || !always_has(0, by_position))
    fail_for_unknown_input(snapshots.back().tensors, static_cast<int>(index));
  table_ = last_values;
}

void GraphInput::extend_table(const Array& contents, std::int64_t start) {
  table_.resize(std::max(std::ssize(table_), start + contents.size()));
  std::ranges::copy(contents.values(), table_.begin() + start);
}

Tensor GraphInput::trace(Trace& t, const Tensor& tokens, const Tensor& positions,
                         const Type& type) const {
  if (constant_) return t.constant(*constant_);
  if (is_table()) {
    // Only padding lies past its end.
    const Tensor table = t.constant(Array::of(type.dtype, {std::ssize(table_)}, table_));
    return take(table, minimum(positions, std::ssize(table_) - 1), 0, unchecked);
  }
  if (parts_.empty()) return t.full(type.shape, 0, type.dtype);
  std::vector<Tensor> sections;
  for (const Part part : parts_) {
    switch (part) {
      case Part::tokens: sections.push_back(tokens); break;
      case Part::positions: sections.push_back(positions); break;
      case Part::count: sections.push_back(t.arange(tokens.size(0))); break;
      case Part::zeros: sections.push_back(full_like(tokens, 0)); break;
    }
  }
  return sections.size() == 1 ? sections[0] : cat(sections, 0);
}

}  // namespace einloom::models
