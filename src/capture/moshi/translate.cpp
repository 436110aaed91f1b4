#include "capture/moshi/translate.h"

#include <ggml.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "capture/validate.h"

namespace einloom::capture::moshi {
namespace {

struct Call {
  std::string_view name;
  std::string_view op;
  std::size_t sources;
  /// How each parameter becomes a word of `op_params`: f for a float, i for an integer.
  std::string_view words = {};
  ggml_unary_op function = GGML_UNARY_OP_COUNT;
};

constexpr Call calls[] = {
    {"new_tensor", "NONE", 0},
    {"add", "ADD", 2},
    {"sub", "SUB", 2},
    {"mul", "MUL", 2},
    {"div", "DIV", 2},
    {"neg", "UNARY", 1, "", GGML_UNARY_OP_NEG},
    {"elu", "UNARY", 1, "", GGML_UNARY_OP_ELU},
    {"gelu", "UNARY", 1, "", GGML_UNARY_OP_GELU},
    {"silu", "UNARY", 1, "", GGML_UNARY_OP_SILU},
    {"scale", "SCALE", 1, "f"},
    {"clamp", "CLAMP", 1, "ff"},
    {"sum", "SUM", 1},
    {"sum_rows", "SUM_ROWS", 1},
    {"argmax", "ARGMAX", 1},
    {"top_k", "TOP_K", 1},
    {"norm", "NORM", 1, "f"},
    {"rms_norm", "RMS_NORM", 1, "f"},
    {"soft_max", "SOFT_MAX", 1},
    {"soft_max_ext", "SOFT_MAX", 1, "ff"},
    {"mul_mat", "MUL_MAT", 2},
    {"conv_1d", "IM2COL", 2, "iii"},
    {"conv_transpose_1d", "CONV_TRANSPOSE_1D", 2, "iii"},
    {"arange", "ARANGE", 0, "fff"},
    {"timestep_embedding", "TIMESTEP_EMBEDDING", 1, "ii"},
    {"get_rows", "GET_ROWS", 2},
    {"concat", "CONCAT", 2, "i"},
    {"repeat_4d", "REPEAT", 1},
    {"cpy", "CPY", 2},
    {"cast", "CPY", 1},
    {"cont", "CONT", 1},
    {"reshape", "RESHAPE", 1},
    {"view", "VIEW", 1},
    {"permute", "PERMUTE", 1, "iiii"},
    {"transpose", "TRANSPOSE", 1},
};

const Call& call_of(const Entry& entry) {
  const Call* call = std::ranges::find(calls, entry.call, &Call::name);
  if (call == std::end(calls)) fail("moshi.cpp records no such call");
  const bool has_mask = call->name == "soft_max_ext" && entry.sources.size() == 2;
  if (entry.sources.size() != call->sources && !has_mask)
    fail("it has {} sources, not {}", entry.sources.size(), call->sources);
  if (!call->words.empty() && entry.parameters.size() != call->words.size())
    fail("it has {} parameters, not {}", entry.parameters.size(), call->words.size());
  return *call;
}

std::int32_t word_of(char kind, double parameter) {
  if (kind == 'i') return whole_number(parameter, std::numeric_limits<std::int32_t>::max());
  return std::bit_cast<std::int32_t>(static_cast<float>(convert(parameter, DType::f32)));
}

/// The writer prints six digits, so a float that needs all six may have had more.
bool may_be_rounded(const Entry& entry, const Call& call) {
  return call.words.starts_with('f') && std::ranges::any_of(entry.parameters, [](double number) {
           return std::strtod(fmt::format("{:.5g}", number).c_str(), nullptr) != number;
         });
}

void lay_out(TensorRecord& tensor, const std::string& type, std::array<std::int64_t, 4> ne) {
  const ggml_type_traits* traits = ggml_get_type_traits(ggml_type_named(type));
  tensor.type = type;
  tensor.block_elements = traits->blck_size;
  tensor.block_bytes = static_cast<std::int64_t>(traits->type_size);
  tensor.ne = ne;
  tensor.nb = {tensor.block_bytes};
  validate_layout(tensor);
  tensor.nb = dense_strides(tensor);
}

/// The windows that a convolution multiplies by its kernel, as f16.
Elements windows_of(const Elements& signal, const TensorRecord& data, const TensorRecord& windows) {
  if (!signal || (data.type != "f32" && data.type != "f16")) return {};
  return [signal, data, windows] {
    const std::vector<std::byte> from = signal();
    std::vector<std::byte> to(span_bytes(windows));
    const std::int64_t taps = windows.ne[0] / std::max<std::int64_t>(data.ne[1], 1);
    const auto& parameters = windows.op_params;
    for (std::int64_t index = 0; index < element_count(windows); ++index) {
      const std::int64_t column = index % windows.ne[0];
      const std::int64_t row = index / windows.ne[0];
      // In doubles, which cannot overflow.
      const double at = static_cast<double>(row % windows.ne[1]) * parameters[0] +
                        static_cast<double>(column % taps) * parameters[4] - parameters[2];
      if (at < 0 || at >= static_cast<double>(data.ne[0])) continue;
      const std::int64_t channel = row / windows.ne[1] * data.ne[1] + column / taps;
      store_element(to.data(), index, DType::f16,
                    load_element(from.data(), channel * data.ne[0] + static_cast<std::int64_t>(at),
                                 data.type == "f32" ? DType::f32 : DType::f16));
    }
    return to;
  };
}

class Translator {
 public:
  /// Returns the index of its tensor. The entry's sources are such indices.
  int add(const Entry& entry, const Elements& elements) {
    const Call& call = call_of(entry);
    TensorRecord tensor{.name = entry.name,
                        .op = std::string(call.op),
                        .sources = entry.sources,
                        .stack = static_cast<int>(result.graph.stacks.size()),
                        .groups = entry.groups};
    result.graph.stacks.push_back({entry.caller});
    lay_out(tensor, entry.type, entry.ne);
    if (elements && entry.bytes != span_bytes(tensor))
      fail("its value has {} bytes, and {} needs {}", entry.bytes, type_text(tensor),
           span_bytes(tensor));
    for (std::size_t index = 0; index < call.words.size(); ++index)
      tensor.op_params[index] = word_of(call.words[index], entry.parameters[index]);
    if (call.name == "conv_1d") return add_convolution(tensor, elements);

    if (call.op == "UNARY") {
      tensor.function = ggml_unary_op_name(call.function);
      tensor.op_params[0] = call.function;
    }
    if (call.name == "soft_max") tensor.op_params[0] = word_of('f', 1);
    if (call.name == "cast") tensor.sources.push_back(static_cast<int>(tensors().size()));
    share_memory(tensor, entry);
    const int index = append(tensor, elements);
    if (may_be_rounded(entry, call))
      result.graph.nodes.back().note =
          "Its parameter is inexact: moshi.cpp writes only six digits.";
    return index;
  }

  Translation result;

 private:
  std::vector<TensorRecord>& tensors() { return result.graph.tensors; }

  void view_of(TensorRecord& tensor, int source, std::int64_t offset = 0) {
    const TensorRecord& viewed = tensors()[source];
    tensor.view_source = viewed.view_source == none ? source : viewed.view_source;
    tensor.view_offset = viewed.view_offset + offset;
  }

  void share_memory(TensorRecord& tensor, const Entry& entry) {
    const std::string& op = tensor.op;
    if (op == "VIEW") return set_view(tensor, entry.parameters);
    const bool is_in_place = (op == "ADD" || op == "SUB" || op == "MUL" || op == "DIV") &&
                             entry.parameters == std::vector{1.0};
    const bool is_view = op != "NONE" && computes_nothing(tensor);
    if (!is_view && !is_in_place && op != "CLAMP" && entry.call != "cpy") return;
    const int source = tensor.sources[op == "CPY" ? 1 : 0];
    view_of(tensor, source);
    if (op == "RESHAPE") return;
    const std::array<std::int64_t, 4> strides = tensor.nb = tensors()[source].nb;
    if (op == "TRANSPOSE") std::swap(tensor.nb[0], tensor.nb[1]);
    for (int axis = 0; axis < 4 && op == "PERMUTE"; ++axis)
      tensor.nb[whole_number(tensor.op_params[axis], 3)] = strides[axis];
  }

  /// The parameters are n sizes, n - 1 strides and an offset.
  void set_view(TensorRecord& tensor, const std::vector<double>& parameters) {
    const std::size_t rank = parameters.size() / 2;
    if (rank < 1 || rank > 4 || parameters.size() % 2 != 0)
      fail("it has {} parameters, not 2, 4, 6 or 8", parameters.size());
    for (std::size_t axis = 1; axis < 4; ++axis) {
      validate_layout(tensor);
      if (axis < rank) {
        tensor.nb[axis] = whole_number(parameters[rank + axis - 1], max_span_bytes);
      } else if (axis > 1) {
        tensor.nb[axis] = tensor.nb[axis - 1] * tensor.ne[axis - 1];
      }
    }
    const std::int64_t offset = whole_number(parameters.back(), max_span_bytes);
    std::memcpy(tensor.op_params.data(), &offset, sizeof offset);
    view_of(tensor, tensor.sources[0], offset);
  }

  /// As `ggml_conv_1d`. Only its result is stored, so the windows are worked out again.
  int add_convolution(const TensorRecord& whole, const Elements& elements) {
    const TensorRecord kernel = tensors()[whole.sources[0]];
    const TensorRecord data = tensors()[whole.sources[1]];
    if (kernel.ne[1] != data.ne[1] || kernel.ne[2] != whole.ne[1] || data.ne[2] != whole.ne[2] ||
        kernel.ne[3] != 1 || data.ne[3] != 1 || whole.ne[3] != 1) {
      fail("{} and {} do not convolve to {}", type_text(kernel), type_text(data), type_text(whole));
    }
    const auto part = [&](const char* op, std::vector<int> sources, const std::string& type,
                          std::array<std::int64_t, 4> ne) {
      TensorRecord tensor{
          .op = op, .sources = std::move(sources), .stack = whole.stack, .groups = whole.groups};
      lay_out(tensor, type, ne);
      if (tensor.op == "RESHAPE") view_of(tensor, tensor.sources[0]);
      return tensor;
    };
    const auto reshape = [&](int source, std::array<std::int64_t, 4> ne) {
      return append(part("RESHAPE", {source}, tensors()[source].type, ne), result.elements[source]);
    };
    const std::int64_t depth = kernel.ne[0] * kernel.ne[1];
    const std::int64_t rows = whole.ne[0] * whole.ne[2];
    TensorRecord windows =
        part("IM2COL", whole.sources, "f16", {depth, whole.ne[0], whole.ne[2], 1});
    windows.op_params = {whole.op_params[0], 0, whole.op_params[1], 0, whole.op_params[2]};
    const int left =
        reshape(append(windows, windows_of(result.elements[whole.sources[1]], data, windows)),
                {depth, rows, 1, 1});
    const int right = reshape(whole.sources[0], {depth, kernel.ne[2], 1, 1});
    const int product =
        append(part("MUL_MAT", {left, right}, whole.type, {rows, kernel.ne[2], 1, 1}), elements);
    const int index = reshape(product, whole.ne);
    tensors()[index].name = whole.name;
    return index;
  }

  ValueId value_of(int tensor) const { return result.elements[tensor] ? tensor + 1 : no_value; }

  int append(const TensorRecord& tensor, Elements elements) {
    validate_layout(tensor);
    const auto index = static_cast<int>(tensors().size());
    tensors().push_back(tensor);
    result.elements.push_back(std::move(elements));
    if (tensor.op == "NONE") {
      tensors()[index].initial = value_of(index);
      return index;
    }
    NodeRecord node{index, "unknown", NodeState::finished, {}, no_value, value_of(index)};
    for (const int source : tensor.sources)
      node.inputs.push_back(computes_nothing(tensor) ? no_value : value_of(source));
    // A copy replaces all of its destination, so any bytes will do for what was there.
    if (tensor.op == "CPY" && node.inputs[1] == no_value) node.inputs[1] = node.output;
    if (tensor.view_source != none) node.before = node.inputs[tensor.op == "CPY" ? 1 : 0];
    result.graph.nodes.push_back(std::move(node));
    return index;
  }
};

}  // namespace

Translation translate(const std::vector<Entry>& entries,
                      const std::function<Elements(const Entry&)>& stored) {
  Translator translator;
  std::vector<int> tensor_of;
  for (Entry entry : entries) {
    for (int& source : entry.sources) source = tensor_of[source];
    try {
      tensor_of.push_back(translator.add(entry, entry.bytes > 0 ? stored(entry) : Elements()));
    } catch (const Error& error) {
      fail("the call {:?} from {:?}, line {}: {}", entry.call, entry.caller.file, entry.caller.line,
           error.what());
    }
  }
  return std::move(translator.result);
}

}  // namespace einloom::capture::moshi
