#include "models/finetune/adaptation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "models/finetune/one_line.h"

namespace einloom::models {
namespace {

LoraOptions shape_of(const LoraAdapter& adapter, const ModelFacts& model, double dropout) {
  LoraOptions lora{{}, adapter.weights.front().rank(), adapter.alpha, dropout};
  for (const AdaptedWeight& weight : adapter.weights) {
    if (weight.rank() != lora.rank) {
      fail("{}: it has the ranks {} and {}, and only an adapter of one rank can be trained",
           adapter.path, lora.rank, weight.rank());
    }
    const Matrix* matrix = model.matrix(weight.name);
    if (matrix == nullptr || !model.can_adapt(*matrix))
      fail("{}: it adapts {:?}, where llama.cpp ignores an adapter", adapter.path, weight.name);
    add_target(lora, *matrix);
  }
  return lora;
}

bool adapts(const LoraOptions& lora, std::string_view weight) {
  return std::ranges::find(lora.targets, weight) != lora.targets.end();
}

}  // namespace

Adaptation choose_adaptation(const FinetuneOptions& options, const ModelFacts& model,
                             const std::optional<LoraAdapter>& start,
                             const std::optional<UntrainedEnd>& end, const Tokenizer& tokenizer) {
  Targets targets = parse_targets(options.targets, model);
  Adaptation chosen;
  if (start) {
    chosen.lora = shape_of(*start, model, options.dropout);
  } else if (!options.full) {
    chosen.lora = {{}, options.rank, options.alpha.value_or(2 * options.rank), options.dropout};
    add_targets(*chosen.lora, targets, model);
    if (targets.empty())
      fail("{}: llama.cpp supports no LoRA adapter in its blocks. Use --full", model.path);
  }

  const Matrix* output = model.matrix(model.output);
  if (end && chosen.lora && output != nullptr && !adapts(*chosen.lora, model.output)) {
    const auto spelled = [&](Token token) { return on_one_line(tokenizer.spell({token})); };
    chosen.account =
        fmt::format("{:<12}the base has not learned {}, so ", "end of turn", spelled(end->token));
    if (!output->takes_adapter && end->substitute) {
      chosen.relabelled = {end->token, *end->substitute};
      chosen.account +=
          fmt::format("it learns to end its turns with {}\n", spelled(*end->substitute));
    } else if (!model.can_adapt(*output)) {
      fail("{}: it has not learned {}, and llama.cpp ignores an adapter on its output. Use --full",
           model.path, spelled(end->token));
    } else {
      targets.insert(output->kind());
      add_target(*chosen.lora, *output);
      chosen.account += fmt::format("{} is trained too\n", output->kind());
    }
  }

  chosen.targets = fmt::to_string(fmt::join(targets, ","));
  chosen.needs_merging = chosen.lora && adapts(*chosen.lora, embedding_name) &&
                         !model.matrix(embedding_name)->takes_adapter;
  if (chosen.needs_merging) {
    chosen.account += fmt::format(
        "{:<12}the embedding is also the output, so llama.cpp runs this adapter only after "
        "`einloom merge`\n",
        "tied");
  }
  return chosen;
}

}  // namespace einloom::models
