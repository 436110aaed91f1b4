#include "inspect/referee/operation.h"

#include <fmt/format.h>

#include <algorithm>

#include "passes/decompose.h"

namespace einloom::inspect {
namespace {

/// A source whose elements choose places along a dimension of another tensor.
struct Indexing {
  std::string_view op;
  int indices;
  int indexed;  // a source, or -1 for the result
  int dimension;
};

constexpr Indexing indexings[] = {
    {"GET_ROWS", 1, 0, 1},   {"SET_ROWS", 1, -1, 1}, {"GET_ROWS_BACK", 1, -1, 1},
    {"MUL_MAT_ID", 2, 0, 2}, {"ADD_ID", 2, 1, 1},    {"SSM_SCAN", 6, 0, 3},
};

/// A source whose type only ggml's constructor checks: the kernel takes it for granted.
struct AssumedType {
  std::string_view op;
  int first_source, last_source;
  ggml_type type;
  ggml_type alternative = GGML_TYPE_COUNT;
};

constexpr AssumedType assumed_types[] = {
    {"SOFT_MAX", 1, 1, GGML_TYPE_F32, GGML_TYPE_F16},
    {"SOFT_MAX", 2, 2, GGML_TYPE_F32},
    {"FLASH_ATTN_EXT", 3, 3, GGML_TYPE_F16},
    {"FLASH_ATTN_EXT", 4, 4, GGML_TYPE_F32},
    {"SILU_BACK", 0, 1, GGML_TYPE_F32, GGML_TYPE_F16},
    {"RMS_NORM_BACK", 0, 1, GGML_TYPE_F32},
    {"SOFT_MAX_BACK", 0, 1, GGML_TYPE_F32},
    {"CROSS_ENTROPY_LOSS_BACK", 0, 2, GGML_TYPE_F32},
    {"OPT_STEP_ADAMW", 0, 4, GGML_TYPE_F32},
    {"OPT_STEP_SGD", 0, 2, GGML_TYPE_F32},
};

void check_assumed_types(const Operation& operation) {
  for (const AssumedType& assumed : assumed_types) {
    if (assumed.op != operation.op) continue;
    for (int i = assumed.first_source; i <= assumed.last_source; ++i) {
      if (!operation.has(i)) continue;
      const ggml_type type = operation.sources[i].type();
      if (type == assumed.type || type == assumed.alternative) continue;
      throw Unfit(
          fmt::format("{} cannot take {} as source {}", operation.op, ggml_type_name(type), i));
    }
  }
}

const Indexing* indexing_of(std::string_view op) {
  const auto* found = std::ranges::find(indexings, op, &Indexing::op);
  return found == std::end(indexings) ? nullptr : found;
}

void check_readable(const capture::TensorRecord& tensor) {
  if (!find_type(tensor.type)) {
    throw Unfit(fmt::format("ggml {} cannot read the type {:?}", ggml_version(), tensor.type));
  }
  const auto is_ragged = [&](std::int64_t stride) { return stride % tensor.block_bytes != 0; };
  if (std::ranges::any_of(tensor.nb, is_ragged)) {
    throw Unfit(fmt::format("the strides of {} are not whole elements", type_text(tensor)));
  }
}

void check_index_type(const Operation& operation) {
  const Indexing* indexing = indexing_of(operation.op);
  if (indexing == nullptr) return;
  const bool present = operation.has(indexing->indices) &&
                       (indexing->indexed < 0 || operation.has(indexing->indexed));
  const ggml_type type = present ? operation.sources[indexing->indices].type() : GGML_TYPE_COUNT;
  if (type != GGML_TYPE_I32 && (type != GGML_TYPE_I64 || operation.op != "SET_ROWS")) {
    throw Unfit(fmt::format("{} needs i32 indices as source {}", operation.op, indexing->indices));
  }
}

// Their sources and parameters have changed between versions without a change of name.
void check_version(const capture::GraphRecord& graph, const std::string& op) {
  if ((op == "SSM_SCAN" || op == "GATED_DELTA_NET") && graph.ggml_version != ggml_version()) {
    throw Unfit(fmt::format("{} differs between versions of ggml, and this is {}, not {:?}", op,
                            ggml_version(), graph.ggml_version));
  }
}

View load_source(const capture::Reader& reader, const capture::TensorRecord& source,
                 capture::ValueId value) {
  if (value == capture::no_value && element_count(source) > 0) {
    throw Unfit("the capture lacks the value of an input");
  }
  return {source, std::make_shared<const Bytes>(reader.value(value, source))};
}

}  // namespace

Operation load_operation(const capture::Reader& reader, const capture::GraphRecord& graph,
                         const capture::NodeRecord& node) {
  const capture::TensorRecord& tensor = graph.tensors[node.tensor];
  return make_operation(graph, tensor, [&](std::size_t i) {
    return load_source(reader, graph.tensors[tensor.sources[i]], node.inputs[i]);
  });
}

Operation make_operation(const capture::GraphRecord& graph, const capture::TensorRecord& tensor,
                         const std::function<View(std::size_t)>& value_of) {
  if (is_custom(tensor)) throw Unfit("a custom op is the program's own code, which is never run");
  const bool selects_function = tensor.op == "UNARY" || tensor.op == "GLU";
  if (selects_function == tensor.function.empty()) throw Unfit("its op and function do not match");
  check_version(graph, tensor.op);
  check_readable(tensor);
  if (dense_strides(tensor)[3] * tensor.ne[3] > span_bytes(tensor)) {
    throw Unfit("the elements of its result overlap each other");
  }
  Operation operation{op_description(tensor), tensor.op_params, {}, View(tensor, nullptr)};
  operation.sources.resize(tensor.sources.size());
  for (std::size_t i = 0; i < tensor.sources.size(); ++i) {
    if (tensor.sources[i] == capture::none) continue;
    const capture::TensorRecord& source = graph.tensors[tensor.sources[i]];
    check_readable(source);
    operation.sources[i] = ignores_values(operation.op, i) ? View(source, nullptr) : value_of(i);
  }
  check_index_type(operation);
  check_assumed_types(operation);
  if (lift::has_rule(operation.op)) lifted_graph(operation);  // which checks the shapes
  return operation;
}

bool sorts(std::string_view op) { return op == "ARGMAX" || op == "ARGSORT" || op == "TOP_K"; }

bool overlap(const capture::TensorRecord& a, const capture::TensorRecord& b) {
  return a.buffer != capture::none && a.buffer == b.buffer &&
         std::max(a.buffer_offset, b.buffer_offset) <
             std::min(a.buffer_offset + span_bytes(a), b.buffer_offset + span_bytes(b));
}

std::optional<IndexUse> index_use(const capture::GraphRecord& graph,
                                  const capture::TensorRecord& tensor) {
  const Indexing* indexing = indexing_of(tensor.op);
  if (indexing == nullptr) return std::nullopt;
  const capture::TensorRecord& indexed =
      indexing->indexed < 0 ? tensor : graph.tensors[tensor.sources[indexing->indexed]];
  return IndexUse{tensor.sources[indexing->indices], indexed.ne[indexing->dimension]};
}

std::string find_stray_index(const Operation& operation) {
  const Indexing* indexing = indexing_of(operation.op);
  if (indexing == nullptr) return "";
  const View& indexed =
      indexing->indexed < 0 ? operation.result : operation.sources[indexing->indexed];
  const std::int64_t count = indexed.size(indexing->dimension);
  for (const double index : operation.sources[indexing->indices].decode()) {
    if (index < 0 || index >= static_cast<double>(count)) {
      return fmt::format("source {} holds the index {}, outside 0 to {}", indexing->indices, index,
                         count - 1);
    }
  }
  return "";
}

ir::Graph lifted_graph(const Operation& operation) {
  const std::string_view unspecified = lift::why_unspecified({operation.op, operation.parameters});
  if (!unspecified.empty()) throw Unfit(std::string(unspecified));
  try {
    const auto builder = std::make_shared<Builder>();
    std::vector<Tensor> sources;
    sources.reserve(operation.sources.size());
    for (const View& source : operation.sources) {
      sources.push_back(source.defined() ? builder->argument(source.lifted_type()) : Tensor());
    }
    const lift::Node node{operation.op, operation.parameters, operation.result.lifted_type()};
    const Tensor results[] = {lift::lift(*builder, node, sources)};
    return decompose(builder->finish(results), [](const auto&, const auto&) { return false; });
  } catch (const Error& error) {
    throw Unfit(fmt::format("it is malformed: {}", error.what()));
  }
}

}  // namespace einloom::inspect
