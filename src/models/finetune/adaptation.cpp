#include "models/finetune/adaptation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "models/finetune/one_line.h"

namespace einloom::models {
namespace {

LoraOptions shape_of(const LoraAdapter& adapter, double dropout) {
  LoraOptions lora{{}, adapter.weights.front().rank(), adapter.alpha, dropout};
  for (const AdaptedWeight& weight : adapter.weights) {
    if (weight.rank() != lora.rank) {
      fail("{}: it has the ranks {} and {}, and only an adapter of one rank can be trained",
           adapter.path, lora.rank, weight.rank());
    }
    lora.targets.push_back(weight.name);
  }
  return lora;
}

bool adapts(const LoraOptions& lora, std::string_view weight) {
  return std::ranges::find(lora.targets, weight) != lora.targets.end();
}

}  // namespace

Adaptation choose_adaptation(const FinetuneOptions& options, const Architecture& model,
                             const std::optional<LoraAdapter>& start,
                             const std::optional<UntrainedEnd>& end, const Tokenizer& tokenizer) {
  Targets targets = parse_targets(options.targets, model);
  Adaptation chosen;
  if (start) {
    chosen.lora = shape_of(*start, options.dropout);
  } else if (!options.full) {
    chosen.lora = {target_patterns(targets), options.rank, options.alpha.value_or(2 * options.rank),
                   options.dropout};
  }

  const std::string head = model.tied_embeddings ? "token_embd" : "output";
  if (end && chosen.lora && !adapts(*chosen.lora, head + ".weight")) {
    const auto spelled = [&](Token token) { return on_one_line(tokenizer.spell({token})); };
    chosen.account =
        fmt::format("{:<12}the base has not learned {}, so ", "end of turn", spelled(end->token));
    // llama.cpp cannot apply an adapter to tied embeddings.
    if (model.tied_embeddings && end->substitute) {
      chosen.relabelled = {end->token, *end->substitute};
      chosen.account +=
          fmt::format("it learns to end its turns with {}\n", spelled(*end->substitute));
    } else {
      targets.insert(head);
      chosen.lora->targets.push_back(head + ".weight");
      chosen.account += fmt::format("{} is trained too\n", head);
    }
  }

  chosen.targets = fmt::to_string(fmt::join(targets, ","));
  chosen.needs_merging =
      chosen.lora && model.tied_embeddings && adapts(*chosen.lora, embedding_name);
  if (chosen.needs_merging) {
    chosen.account += fmt::format(
        "{:<12}the embedding is also the output, so llama.cpp runs this adapter only after "
        "`einloom merge`\n",
        "tied");
  }
  return chosen;
}

}  // namespace einloom::models
