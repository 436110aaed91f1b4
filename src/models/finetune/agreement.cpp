#include "models/finetune/agreement.h"

#include <einloom/program.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "models/finetune/llama_runner.h"

namespace einloom::models {
namespace {

constexpr std::int64_t tokens_before = 8;

/// For each token, the mean square of the differences of its logits, and the variance of the
/// expected ones.
class Differences {
 public:
  Differences(std::span<const float> actual, std::span<const float> expected,
              std::size_t vocabulary) {
    constexpr double banned = -1e30;  // as some models mark the tokens that they must not write
    for (std::size_t row = 0; row < expected.size(); row += vocabulary) {
      double count = 0, sum = 0, squares = 0, errors = 0;
      for (std::size_t i = row; i < row + vocabulary; ++i) {
        const double wanted = expected[i], got = actual[i];
        if (wanted < banned || got < banned) continue;
        ++count, sum += wanted, squares += wanted * wanted;
        errors += (got - wanted) * (got - wanted);
      }
      errors_.push_back(errors / count);
      variances_.push_back(squares / count - (sum / count) * (sum / count));
    }
  }

  double overall() const {
    return share(std::reduce(errors_.begin(), errors_.end()),
                 std::reduce(variances_.begin(), variances_.end()));
  }

  /// That of the token which has `fraction` of the others below it.
  double quantile(double fraction) const {
    std::vector<double> shares(errors_.size());
    std::ranges::transform(errors_, variances_, shares.begin(), share);
    std::ranges::sort(shares);
    return shares[std::lround(fraction * static_cast<double>(shares.size() - 1))];
  }

 private:
  static double share(double error, double variance) {
    const double root = error == 0 ? 0 : std::sqrt(error / variance);
    return std::isnan(root) ? INFINITY : root;
  }

  std::vector<double> errors_, variances_;
};

/// llama.cpp rounds the input of each product to suit the weight. It takes a GELU from a table of
/// f16, whatever else is exact.
double rounding_tolerance(const ModelFacts& facts, const Device& device,
                          ComputePrecision precision) {
  const bool is_exact = precision == ComputePrecision::f32 &&
                        (device.name() == "cpu" || device.name() == "reference");
  double rounding = is_exact && !facts.has_gelu ? 0x1p-11 : 0x1p-8;
  for (const Matrix& matrix : facts.matrices) {
    if (matrix.type == GGML_TYPE_BF16) rounding = std::max(rounding, 0x1p-8);
    if (ggml_is_quantized(matrix.type)) rounding = 0x1p-6;
  }
  return rounding * std::sqrt(4 * facts.layers + 1);
}

Tokens opening_of(const Example& example, std::int64_t most) {
  const Sequence& sequence = example.sequences.front();
  return {sequence.tokens.begin(), sequence.tokens.begin() + std::min(sequence.length(), most)};
}

/// Two rows: `text` behind `before`, and `text` alone.
Array packed_and_alone(const LanguageModel& model, const Weights& weights, const Tokens& before,
                       const Tokens& text) {
  const auto width = std::ssize(before) + std::ssize(text);
  Array tokens(DType::i32, {2, width}), positions(DType::i32, {2, width});
  for (std::size_t at = 0; const Tokens* sequence : {&before, &text, &text}) {
    std::ranges::copy(*sequence, tokens.data<Token>().subspan(at).begin());
    const std::span numbers = positions.data<std::int32_t>().subspan(at, sequence->size());
    std::iota(numbers.begin(), numbers.end(), 0);
    at += sequence->size();
  }
  const auto logits = [&](Trace& t, Tensor x, Tensor numbers) {
    return model.decoder()(t, x, {model.is_literal() ? Tensor() : numbers}).logits();
  };
  return std::move(Program(logits, weights)(tokens, positions)[0]);
}

}  // namespace

Agreement check_agreement(LanguageModel& model, const Weights& weights,
                          std::span<const Example> examples, int threads,
                          ComputePrecision precision) {
  const ModelFacts& facts = model.facts();
  const auto opening_length = [](const Example& example) {
    return std::min(example.sequences.front().length(), LlamaRunner::trial_tokens);
  };
  const Tokens text = opening_of(*std::ranges::max_element(examples, {}, opening_length),
                                 std::min(LlamaRunner::trial_tokens, facts.length));
  const Tokens before = opening_of(examples.back(), std::min(tokens_before, facts.length));
  const auto logits_of_llama_cpp = [&](LlamaRunner::Exact exact) {
    LlamaRunner runner(facts.path,
                       {.context = LlamaRunner::trial_tokens, .threads = threads, .exact = exact});
    const std::span logits = runner.logits(text, 0, LlamaRunner::trial_logits);
    return std::vector(logits.begin(), logits.end());
  };
  std::vector<float> expected = logits_of_llama_cpp(LlamaRunner::Exact::attention);
  if (std::ranges::any_of(expected, [](float x) { return !(x < INFINITY); }))
    fail("{}: it is corrupt: its logits in llama.cpp are NaN or infinite", facts.path);

  // A token at the edge between two experts may get the other, and then quite other logits.
  const bool has_experts = std::ranges::any_of(facts.matrices, &Matrix::has_experts);
  const auto error_of = [&](std::span<const float> logits) {
    const Differences differences(logits.first(expected.size()), expected, facts.vocabulary);
    return has_experts ? differences.quantile(0.75) : differences.overall();
  };
  Agreement agreement{.tolerance = rounding_tolerance(facts, weights.device(), precision)};
  bool is_exact = false;
  Array ours;
  std::span<const float> packed, alone;
  const auto compare = [&] {
    ours = packed_and_alone(model, weights, before, text);
    const std::span<const float> all = ours.data<float>();
    packed = all.first(all.size() / 2).last(text.size() * facts.vocabulary);
    alone = all.last(all.size() / 2).first(packed.size());
    agreement.error = error_of(alone);
    if (agreement.error <= agreement.tolerance) return;
    // Rounding costs more where a few channels are far larger than the rest, as in GPT-2.
    if (!std::exchange(is_exact, true))
      expected = logits_of_llama_cpp(LlamaRunner::Exact::products);
    agreement.error = error_of(alone);
    if (agreement.error <= agreement.tolerance) return;
    fail(
        "its logits on {} differ from llama.cpp's by {:.2g} of their spread, where rounding "
        "explains {:.2g}",
        weights.device().name(), agreement.error, agreement.tolerance);
  };
  explain_refusal(facts, [&] {
    try {
      compare();
    } catch (const Error&) {
      if (model.is_literal()) throw;
      // llama.cpp's graph may be right for only one sequence, as PLaMo 2's is.
      model.make_literal();
      compare();
    }
  });
  if (model.is_literal()) return agreement;

  // A state that outlasts a sequence may show in only the next one's first tokens, and faintly.
  constexpr double order_of_sums = 1e-3;
  agreement.packs = facts.has_state
                        ? Differences(packed, alone, facts.vocabulary).quantile(1) <= order_of_sums
                        : error_of(packed) <= agreement.tolerance;
  return agreement;
}

}  // namespace einloom::models
