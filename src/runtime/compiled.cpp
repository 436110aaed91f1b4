#include "runtime/compiled.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "ir/text.h"
#include "passes/decompose.h"
#include "passes/rematerialize.h"
#include "passes/simplify.h"

namespace einloom {
namespace {

ir::Graph checked(std::string_view pass, ir::Graph graph) {
  ir::verify(graph, pass);
  return graph;
}

DType uploaded_type(const Array& array) {
  return array.dtype() == DType::i64 ? DType::i32 : array.dtype();
}

}  // namespace

std::vector<Type> argument_types(InputArrays arrays) {
  std::vector<Type> types;
  types.reserve(arrays.size());
  for (const Array* array : arrays) types.push_back({uploaded_type(*array), array->shape()});
  return types;
}

bool have_types(InputArrays arrays, std::span<const Type> types) {
  return std::ranges::equal(arrays, types, [](const Array* array, const Type& type) {
    return type.dtype == uploaded_type(*array) && type.shape == array->shape();
  });
}

ir::Graph lower_for(const Target& target, const ir::Graph& traced) {
  ir::Graph graph = checked("simplify", simplify(traced));
  graph =
      checked("decompose", decompose(std::move(graph), std::bind_front(&Target::accepts, &target)));
  graph = checked("simplify", simplify(graph));
  return checked("rematerialize", rematerialize(std::move(graph)));
}

Compiled::Compiled(const ir::Graph& traced, std::shared_ptr<Target> target, const Locate& locate)
    : target_(std::move(target)) {
  const ir::Graph graph = lower_for(*target_, traced);
  graph_text_ = ir::to_text(graph);
  graph_text_.shrink_to_fit();
  Bindings bindings;
  for (const ir::Input& input : graph.inputs) {
    if (input.role == ir::Role::argument) {
      bindings.inputs.push_back(arguments_.emplace_back(target_->allocate({input.type})).get());
    } else if (input.role == ir::Role::random_key) {
      random_key_ = target_->allocate({input.type});
      bindings.inputs.push_back(random_key_.get());
    } else {
      bindings.inputs.push_back(&locate(input));
    }
  }
  mapped_ = MappedWeights(bindings.inputs);
  mapped_.require_unchanged();
  for (const ir::Update& update : graph.updates) {
    Buffer& updated = *bindings.inputs[update.input];
    read_unchanged(updated, [&] { updated.claim(); });
  }
  for (ir::Value output : graph.outputs) {
    bindings.outputs.push_back(
        outputs_.emplace_back(target_->allocate({graph.type(output)})).get());
  }
  executable_ = target_->build(graph, bindings);
}

void Compiled::upload(InputArrays arrays) {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i]->dtype() != DType::i64) {
      argument(i).write(arrays[i]->bytes());
      continue;
    }
    const std::span wide = arrays[i]->data<std::int64_t>();
    narrowed_.assign(wide.begin(), wide.end());
    if (const auto lost = std::ranges::mismatch(wide, narrowed_).in1; lost != wide.end()) {
      fail("element {} of input array {} is {}, which does not fit i32", lost - wide.begin(), i,
           *lost);
    }
    argument(i).write(std::as_bytes(std::span(narrowed_)));
  }
}

void Compiled::set_random_key(std::uint64_t key) {
  const std::array halves = {static_cast<std::uint32_t>(key),
                             static_cast<std::uint32_t>(key >> 32)};
  if (random_key_) random_key_->write(std::as_bytes(std::span(halves)));
}

double Compiled::scalar(std::size_t index) const {
  float value = 0;
  output(index).read(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

std::size_t Compiled::own_bytes() const {
  std::size_t bytes = 0;
  for (const auto& buffer : arguments_) bytes += buffer->bytes();
  for (const auto& buffer : outputs_) bytes += buffer->bytes();
  return bytes;
}

void Compiled::run() {
  // The heap keeps what the passes have freed, which for a large model is tens of MB.
  constexpr std::size_t text_of_a_large_graph = 1 << 18;
  if (!std::exchange(has_run_, true) && graph_text_.size() > text_of_a_large_graph) malloc_trim(0);
  mapped_.require_unchanged();
  executable_->run();
  mapped_.require_unchanged();
}

std::string Compiled::explain() const {
  return fmt::format("{}\non {}:\n{}", graph_text_, target_->name(), executable_->describe());
}

}  // namespace einloom
