#include "runtime/state_updates.h"

#include <algorithm>

#include "runtime/mapped_weights.h"

namespace einloom {
namespace {

Store::BeforeInference before_inference(const Store::Entry& state) {
  if (state.source == Store::Source::init && !state.updated_in_training)
    return {.was_initial = true};
  std::vector<std::byte> bytes(state.buffer->bytes());
  read_unchanged(*state.buffer, [&] { state.buffer->read(bytes); });
  // So that a cache which was set to zeros does not take its memory twice.
  const auto last =
      std::find_if(bytes.rbegin(), bytes.rend(), [](std::byte b) { return b != std::byte{}; });
  bytes.erase(last.base(), bytes.end());
  bytes.shrink_to_fit();
  return {.bytes = std::move(bytes)};
}

}  // namespace

StateUpdates::StateUpdates(Store& store, const ir::Graph& traced) {
  std::vector<ir::Value> values;
  for (const ir::Update& update : traced.updates) {
    const ir::Input& input = traced.inputs[update.input];
    if (store.find(input.name) == nullptr) continue;
    if (input.role == ir::Role::weight) {
      trains_ = true;
    } else {
      updated_.push_back(&store.at(input.name));
      values.push_back(update.value);
    }
  }
  if (values.empty()) return;
  const std::vector<bool> needed = ir::needed_by(traced, values);
  for (std::size_t id = 0; id < needed.size(); ++id) {
    const ir::Node& node = traced.nodes[id];
    if (!needed[id]) continue;
    reads_input_ |= node.op == ir::Op::constant;  // which may be a prompt too
    if (node.op != ir::Op::input) continue;
    const ir::Input& input = traced.inputs[node.get<ir::InputSlot>().index];
    reads_input_ |= input.role == ir::Role::argument || input.role == ir::Role::random_key;
    reads_weights_ |= input.role == ir::Role::weight;
    const Store::Entry* state = input.role == ir::Role::state ? store.find(input.name) : nullptr;
    if (state != nullptr) sources_.push_back(state);
  }
}

void StateUpdates::before_program() const {
  const auto holds_inference = [](const Store::Entry* state) {
    return state->before_inference.has_value();
  };
  if (trains_ ||
      (reads_weights_ && !reads_input_ && std::ranges::none_of(sources_, holds_inference)))
    return mark_trained();
  for (Store::Entry* state : updated_) {
    if (!holds_inference(state)) state->before_inference = before_inference(*state);
  }
}

void StateUpdates::mark_trained() const {
  for (Store::Entry* state : updated_) {
    state->updated_in_training = true;
    state->before_inference.reset();
  }
}

}  // namespace einloom
