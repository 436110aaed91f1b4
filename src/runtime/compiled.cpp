#include "runtime/compiled.h"

#include <array>

#include "ir/text.h"
#include "passes/decompose.h"
#include "passes/simplify.h"

namespace einloom {
namespace {

ir::Graph checked(std::string_view pass, ir::Graph graph) {
  ir::verify(graph, pass);
  return graph;
}

}  // namespace

ir::Graph lower_for(const Target& target, const ir::Graph& traced) {
  ir::Graph graph = checked("simplify", simplify(traced));
  graph =
      checked("decompose", decompose(std::move(graph), std::bind_front(&Target::accepts, &target)));
  return checked("simplify", simplify(graph));
}

Compiled::Compiled(const ir::Graph& traced, std::shared_ptr<Target> target, const Locate& locate)
    : target_(std::move(target)), graph_(lower_for(*target_, traced)) {
  Bindings bindings;
  for (const ir::Input& input : graph_.inputs) {
    if (input.role == ir::Role::argument) {
      bindings.inputs.push_back(arguments_.emplace_back(target_->allocate({input.type})).get());
    } else if (input.role == ir::Role::random_key) {
      random_key_ = target_->allocate({input.type});
      bindings.inputs.push_back(random_key_.get());
    } else {
      bindings.inputs.push_back(&locate(input));
    }
  }
  for (ir::Value output : graph_.outputs) {
    bindings.outputs.push_back(
        outputs_.emplace_back(target_->allocate({graph_.type(output)})).get());
  }
  executable_ = target_->build(graph_, bindings);
}

void Compiled::set_random_key(std::uint64_t key) {
  const std::array halves = {static_cast<std::uint32_t>(key),
                             static_cast<std::uint32_t>(key >> 32)};
  if (random_key_) random_key_->write(std::as_bytes(std::span(halves)));
}

std::string Compiled::explain() const {
  return fmt::format("{}\non {}:\n{}", ir::to_text(graph_), target_->name(),
                     executable_->describe());
}

}  // namespace einloom
