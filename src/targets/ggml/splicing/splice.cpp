// The entry points of <einloom/ggml.h>.
#include <algorithm>

#include "base/error.h"
#include "ops/notation/request.h"
#include "targets/ggml/splicing/foreign.h"
#include "targets/ggml/splicing/recipe.h"

namespace einloom {
namespace {

using detail::SplicedArgument;
using ggml_target::Recipe;
using SplicedArguments = std::span<const SplicedArgument>;

/// Where a spliced call was written.
struct Place {
  std::string_view call;
  Here here;

  OriginPtr origin() const {
    return std::make_shared<const Origin>(Origin{Site::of(here), {}, std::string(call)});
  }
  [[noreturn]] void refuse(std::string_view problem) const {
    throw Error(located(here, call, problem));
  }
  /// What `action` returns. Its `Error` gets this place.
  template <class Action>
  auto locating(Action action) const {
    try {
      return action();
    } catch (const Error& error) {
      refuse(error.what());
    }
  }
};

void check_room(ggml_context* context, const Recipe& recipe, const Place& place) {
  if (context == nullptr) place.refuse("the context is null");
  const std::size_t left = ggml_get_mem_size(context) - ggml_used_mem(context);
  if (recipe.bytes_in(context) <= left) return;
  place.refuse(
      fmt::format("its {} nodes need {} bytes, but the context has {} left; raise mem_size",
                  recipe.node_count(), recipe.bytes_in(context), left));
}

/// The arguments of one call of the notation, sorted by kind.
class SplicedCall {
 public:
  SplicedCall(const Place& place, const Pattern& pattern, SplicedArguments arguments)
      : place_(place), pattern_(pattern) {
    others_.reserve(arguments.size());
    tensors_.reserve(arguments.size());
    key_.reserve(512);
    for (const SplicedArgument& argument : arguments) {
      std::visit([&](const auto& value) { add(value); }, argument);
    }
    lowering::Request(place.call, pattern, others_).identify(key_);
  }

  /// Everything but the place that decides the nodes.
  const std::string& key() const { return key_; }
  std::span<ggml_tensor* const> tensors() const { return tensors_; }

  Recipe recipe(std::size_t outputs) const {
    const auto builder = std::make_shared<Builder>();
    const auto hints =
        place_.locating([&] { return ggml_target::rank_hints(place_.call, pattern_.text); });
    std::vector<detail::Argument> arguments = others_;
    std::size_t operand = 0;
    std::size_t next = 0;
    for (detail::Argument& argument : arguments) {
      if (std::holds_alternative<std::nullopt_t>(argument)) {
        const auto hint = operand < hints.size() ? hints[operand] : ggml_target::RankHint();
        argument = Operand(builder->argument(type_of_tensor(next++, hint)));
      }
      operand += std::holds_alternative<Operand>(argument) ? 1 : 0;
    }
    const std::vector<Tensor> results = detail::call_notation(place_.call, pattern_, arguments);
    if (results.size() != outputs) {
      place_.refuse(
          fmt::format("the expression has {0} outputs, but the call returns {1}; write "
                      "{2}.outputs<{0}>(...)",
                      results.size(), outputs, place_.call));
    }
    return {builder->finish(results), tensors_, options_, place_.origin()};
  }

 private:
  Type type_of_tensor(std::size_t index, ggml_target::RankHint hint) const {
    const ggml_tensor& tensor = *tensors_[index];
    return place_.locating([&] {
      const int rank = ranks_[index] ? *ranks_[index] : ggml_target::rank_of(tensor, hint);
      return ggml_target::type_of_foreign(tensor, rank);
    });
  }

  template <class Field>
  void identify(const Field& field) {
    key_.append(reinterpret_cast<const char*>(&field), sizeof field);
  }

  void add(ggml_tensor* tensor, std::optional<int> rank = {}) {
    if (tensor == nullptr) place_.refuse("an operand is null");
    tensors_.push_back(tensor);
    ranks_.push_back(rank);
    others_.emplace_back(std::nullopt);  // holds its place
    identify(rank ? 'r' : 't');
    identify(rank.value_or(0));
    identify(tensor->type);
    identify(tensor->ne);
    identify(tensor->nb);
    identify(tensor->view_offs % ggml_target::Dialect().alignment());
    identify(ggml_target::block_dimension(*tensor));
  }
  void add(ggml::Ranked ranked) { add(ranked.tensor, ranked.rank); }
  void add(ggml::Options options) {
    options_ = options;
    identify('o');
    identify(options);
  }
  void add(const Operand& operand) {
    if (!operand.number) place_.refuse("an operand is a Tensor; pass a ggml_tensor*");
    others_.emplace_back(operand);
  }
  template <class Setting>
  void add(const Setting& setting) {
    others_.emplace_back(setting);
  }

  const Place& place_;
  const Pattern& pattern_;
  std::vector<ggml_tensor*> tensors_;
  std::vector<std::optional<int>> ranks_;
  std::vector<detail::Argument> others_;
  ggml::Options options_;
  std::string key_;
};

/// The calls that one thread has made lately. When it is full it starts afresh.
class Recipes {
 public:
  const Recipe& of(const SplicedCall& call, std::size_t outputs) {
    constexpr std::size_t most_nodes = 1 << 14;
    const auto known = recipes_.find(call.key());
    if (known != recipes_.end() && known->second.result_count() == outputs) return known->second;
    Recipe recipe = call.recipe(outputs);
    nodes_ += 1 + recipe.node_count();
    if (nodes_ > most_nodes) {
      recipes_.clear();
      nodes_ = 0;
    }
    return recipes_.emplace(call.key(), std::move(recipe)).first->second;
  }

 private:
  std::unordered_map<std::string, Recipe> recipes_;
  std::size_t nodes_ = 0;
};

}  // namespace

void detail::splice_notation(ggml_context* context, std::string_view operation,
                             const Pattern& pattern, SplicedArguments arguments,
                             std::span<ggml_tensor*> results) {
  thread_local Recipes recipes;
  const Place place = {operation, pattern.here};
  const SplicedCall call(place, pattern, arguments);
  const Recipe& recipe = recipes.of(call, results.size());
  check_room(context, recipe, place);
  // As `to_text(Origin)`, which would allocate.
  const std::string_view path = pattern.here.file_name();
  std::array<char, GGML_MAX_NAME> name{};
  fmt::format_to_n(name.data(), name.size() - 1, "{}:{}", path.substr(path.rfind('/') + 1),
                   pattern.here.line());
  recipe.add_to(context, call.tensors(), results, name.data());
}

std::vector<ggml_tensor*> ggml::splice(ggml_context* context, const Traced<Outputs>& function,
                                       const std::vector<Ranked>& inputs, Options options,
                                       Here here) {
  const Place place = {"splice", here};
  const auto builder = std::make_shared<Builder>();
  std::vector<ggml_tensor*> tensors;
  std::vector<Tensor> arguments;
  for (const Ranked& input : inputs) {
    if (input.tensor == nullptr) place.refuse("an input is null");
    tensors.push_back(input.tensor);
    arguments.push_back(builder->argument(
        place.locating([&] { return ggml_target::type_of_foreign(*input.tensor, input.rank); })));
  }
  Trace trace = builder->trace();
  const Recipe recipe(builder->finish(function(trace, arguments).tensors), tensors, options,
                      place.origin());
  check_room(context, recipe, place);
  std::vector<ggml_tensor*> results(recipe.result_count());
  recipe.add_to(context, tensors, results);
  return results;
}

}  // namespace einloom
