#include "node_output.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/quantized.h"
#include "ggml_ops/nodes.h"
#include "inspect/referee/types.h"

namespace einloom::tools {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::TensorRecord;

constexpr std::array state_names = {"not reached", "skipped", "started", "finished", "left out"};

bool is_borrowed(const TensorRecord& tensor) {
  const std::optional<ggml_type> type = inspect::find_type(tensor);
  return type && inspect::is_borrowed(*type);
}

std::vector<std::byte> as_f32(const TensorRecord& tensor, const std::vector<std::byte>& dense) {
  const std::int64_t count = element_count(tensor);
  std::vector<std::byte> floats(count * sizeof(float));
  if (is_borrowed(tensor)) {
    inspect::traits_of(*inspect::find_type(tensor))
        .to_float(dense.data(), reinterpret_cast<float*>(floats.data()), count);
    return floats;
  }
  if (tensor.type != "bf16") {
    quantized_format(tensor.type)
        .decode(dense.data(), reinterpret_cast<float*>(floats.data()), count);
    return floats;
  }
  for (std::int64_t index = 0; index < count; ++index)
    store_element(floats.data(), index, DType::f32, load_element(dense.data(), index, DType::bf16));
  return floats;
}

}  // namespace

Json describe_node(const GraphRecord& graph, std::size_t index) {
  const NodeRecord& node = graph.nodes[index];
  const TensorRecord& tensor = graph.tensors[node.tensor];
  Json sources = Json::array();
  for (const int source : tensor.sources) {
    sources.push_back(source == capture::none ? Json()
                                              : Json{{"name", graph.tensors[source].name},
                                                     {"type", type_text(graph.tensors[source])}});
  }
  Json stack = Json::array();
  if (tensor.stack != capture::none) {
    for (const capture::Frame& frame : graph.stacks[tensor.stack])
      stack.push_back({{"file", frame.file}, {"line", frame.line}, {"function", frame.function}});
  }
  Json parameters = Json::object();
  for (const auto& [name, value] :
       ggml_ops::named_parameters(tensor, ggml_ops::parse_version(graph.ggml_version)))
    parameters[name] = value;
  return {{"node", index},
          {"op", op_description(tensor)},
          {"name", tensor.name},
          {"type", type_text(tensor)},
          {"sources", sources},
          {"parameters", parameters},
          {"device", node.device},
          {"group", group_text(tensor)},
          {"site", site_text(graph, tensor)},
          {"stack", stack},
          {"state", state_names[static_cast<int>(node.state)]},
          {"note", node.note}};
}

Shape exported_shape(const TensorRecord& tensor) {
  Shape shape(tensor.ne.rbegin(), tensor.ne.rend());
  while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

bool has_value(const TensorRecord& tensor, capture::ValueId value) {
  return value != capture::no_value || element_count(tensor) == 0;
}

ExportedTensor exported_tensor(const capture::Reader& reader, const TensorRecord& tensor,
                               capture::ValueId value, bool for_numpy) {
  if (!inspect::find_type(tensor)) {
    fail(
        "{}: {:?} has the type {:?}, which cannot be exported without a --ggml DIR that decodes it",
        reader.path(), tensor.name, tensor.type);
  }
  const bool widens =
      tensor.block_elements > 1 || is_borrowed(tensor) || (tensor.type == "bf16" && for_numpy);
  return {.type = widens ? "f32" : tensor.type,
          .shape = exported_shape(tensor),
          .read = [&reader, tensor, value, widens] {
            std::vector<std::byte> dense = gather(tensor, reader.value(value, tensor));
            return widens ? as_f32(tensor, dense) : std::move(dense);
          }};
}

}  // namespace einloom::tools
