#include "inspect/referee/operation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ggml_ops/nodes.h"
#include "passes/decompose.h"

namespace einloom::inspect {
namespace {

void check_readable(const capture::TensorRecord& tensor) {
  if (!find_type(tensor)) {
    throw Unfit(fmt::format("ggml {} cannot read the type {:?}; --ggml DIR names one that can",
                            ggml_version(), tensor.type));
  }
  const auto is_ragged = [&](std::int64_t stride) { return stride % tensor.block_bytes != 0; };
  if (std::ranges::any_of(tensor.nb, is_ragged)) {
    throw Unfit(fmt::format("the strides of {} are not whole elements", type_text(tensor)));
  }
}

void check_source_types(const capture::GraphRecord& graph, const capture::TensorRecord& tensor,
                        const ggml_ops::Op& op) {
  for (std::size_t i = 0; i < std::min(tensor.sources.size(), op.sources.size()); ++i) {
    const ggml_ops::Source& source = op.sources[i];
    if (tensor.sources[i] == capture::none || source.types.empty()) continue;
    const std::string& type = graph.tensors[tensor.sources[i]].type;
    if (is_among(source.types, type)) continue;
    throw Unfit(source.indexing ? fmt::format("{} needs i32 indices as source {}", op.name, i)
                                : fmt::format("{} cannot take {} as source {}", op.name, type, i));
  }
}

/// An operation as a rule takes it.
struct Traced {
  explicit Traced(const Operation& operation)
      : node{operation.op(), operation.record->op_params, operation.result.lifted_type(),
             operation.version()} {
    sources.reserve(operation.sources.size());
    for (const View& source : operation.sources)
      sources.push_back(source.defined() ? builder->argument(source.lifted_type()) : Tensor());
  }

  std::shared_ptr<Builder> builder = std::make_shared<Builder>();
  lift::Node node;
  std::vector<Tensor> sources;
};

View load_source(const capture::Reader& reader, const capture::TensorRecord& source,
                 capture::ValueId value) {
  if (value == capture::no_value && element_count(source) > 0) {
    throw Unfit("the capture lacks the value of an input");
  }
  return {source, std::make_shared<const Bytes>(reader.value(value, source))};
}

}  // namespace

std::int32_t Operation::parameter(std::string_view name) const {
  const std::optional<int> word = facts().word_of(name);
  return word ? record->op_params[*word] : 0;
}

const capture::TensorRecord* bare_record(std::string_view op) {
  static const auto records = [] {
    std::map<std::string_view, capture::TensorRecord> all;
    for (const ggml_ops::Op& row : ggml_ops::all_ops()) all[row.name].op = row.name;
    return all;
  }();
  return &records.at(op);
}

Operation load_operation(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const capture::NodeRecord& node) {
  const capture::TensorRecord& tensor = graph.tensors[node.tensor];
  return make_operation(graph, tensor, [&](std::size_t i) {
    return load_source(reader, graph.tensors[tensor.sources[i]], node.inputs[i]);
  });
}

Operation make_operation(const capture::GraphRecord& graph, const capture::TensorRecord& tensor,
                         const std::function<View(std::size_t)>& value_of) {
  Operation operation{&graph, &tensor, std::vector<View>(tensor.sources.size())};
  if (const std::string unknown = why_unknown(tensor, operation.version()); !unknown.empty())
    throw Unfit(unknown);
  check_readable(tensor);
  if (dense_strides(tensor)[3] * tensor.ne[3] > span_bytes(tensor)) {
    throw Unfit("the elements of its result overlap each other");
  }
  operation.result = View(tensor, nullptr);
  for (std::size_t i = 0; i < tensor.sources.size(); ++i) {
    if (tensor.sources[i] == capture::none) continue;
    const capture::TensorRecord& source = graph.tensors[tensor.sources[i]];
    check_readable(source);
    operation.sources[i] = ignores_values(operation.op(), i) ? View(source, nullptr) : value_of(i);
  }
  check_source_types(graph, tensor, operation.facts());
  lifted_graph(operation);  // which checks the shapes
  return operation;
}

bool sorts(std::string_view op) { return ggml_ops::has_kind(op, ggml_ops::Kind::sort); }

bool overlap(const capture::TensorRecord& a, const capture::TensorRecord& b) {
  return a.buffer != capture::none && a.buffer == b.buffer &&
         std::max(a.buffer_offset, b.buffer_offset) <
             std::min(a.buffer_offset + span_bytes(a), b.buffer_offset + span_bytes(b));
}

std::optional<IndexUse> index_use(const capture::GraphRecord& graph,
                                  const capture::TensorRecord& tensor) {
  const ggml_ops::Op* op = ggml_ops::find_op(tensor.op);
  const int source = op != nullptr ? op->index_source().value_or(-1) : -1;
  if (source < 0 || source >= std::ssize(tensor.sources) || tensor.sources[source] == capture::none)
    return std::nullopt;
  const ggml_ops::Indexing& indexing = *op->sources[source].indexing;
  const capture::TensorRecord& indexed =
      indexing.indexed < 0 ? tensor : graph.tensors[tensor.sources[indexing.indexed]];
  return IndexUse{source, tensor.sources[source], indexed.ne[indexing.dimension],
                  indexing.least_in(ggml_ops::parse_version(graph.ggml_version))};
}

std::string find_stray_index(const Operation& operation) {
  const std::optional<IndexUse> use = index_use(*operation.graph, *operation.record);
  if (!use) return "";
  for (const double index : operation.sources[use->source].decode()) {
    if (index < static_cast<double>(use->least) || index >= static_cast<double>(use->count))
      return fmt::format("source {} holds the index {}, outside 0 to {}", use->source, index,
                         use->count - 1);
  }
  return "";
}

ir::Graph lifted_graph(const Operation& operation) {
  const std::string_view unspecified =
      lift::why_unspecified({operation.op(), operation.record->op_params});
  if (!unspecified.empty()) throw Unfit(std::string(unspecified));
  try {
    const auto [builder, node, sources] = Traced(operation);
    const Tensor results[] = {lift::lift(*builder, node, sources)};
    return decompose(builder->finish(results), [](const auto&, const auto&) { return false; });
  } catch (const Error& error) {
    throw Unfit(fmt::format("it is malformed: {}", error.what()));
  }
}

lift::Stretch optional_elements(const Operation& operation) {
  if (operation.facts().kind != ggml_ops::Kind::recurrence) return {};
  const auto [builder, node, sources] = Traced(operation);
  return lift::optional_elements(*builder, node, sources);
}

}  // namespace einloom::inspect
