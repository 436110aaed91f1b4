// Low-rank adaptation: training two thin matrices beside a weight that stays as it is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace einloom {

class Weights;

/// Which weights get adapters, and how large. Give it to a `Trainer` or a `Program`; the model
/// function stays as it is. A weight `NAME[out in]` then acts as `NAME + alpha / rank * B A`, where
/// A is the weight `NAME.lora_a[rank in]`, and B is `NAME.lora_b[out rank]` and starts as zeros.
struct LoraOptions {
  /// Patterns for whole names, as in `ParameterGroup`: "blk.*.attn_q.weight". They pick among the
  /// weights with two axes or more, of which the first is `out` and the rest together are `in`.
  /// A pattern that picks none is an error.
  std::vector<std::string> targets = {"*"};
  /// The width of the adapters.
  std::int64_t rank = 8;
  /// The adapters count `alpha / rank` times. Those trained with another alpha are refused.
  double alpha = 16;
  /// In training, the rate of dropout on what a product feeds to A.
  double dropout = 0;
  /// Patterns for the targets that are stacks of matrices `[experts out in]`, as `expert_linear`
  /// takes them. Each expert gets adapters of its own: A is `[experts rank in]`, and B is
  /// `[experts out rank]`.
  std::vector<std::string> experts = {};
};

/// Writes the adapters with their alpha, and what else the base lacks, such as a new head, in the
/// formats of `Weights::save`. `Weights::load` adds them to the base's weights. Throws if there are
/// no adapters, or if the file exists and holds anything else.
void save_adapters(const Weights& weights, const std::string& path);

}  // namespace einloom
#pragma GCC visibility pop
