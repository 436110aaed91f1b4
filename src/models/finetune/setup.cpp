#include "models/finetune/setup.h"

#include <algorithm>

#include "base/error.h"
#include "base/names.h"

namespace einloom::models {
namespace {

constexpr std::int64_t usual_row = 512;

std::int64_t count_rows(const Selection& examples, const Layout& layout) {
  std::int64_t rows = 0;
  for (const Block& block : pack(examples, layout)) rows += std::ssize(block.rows);
  return rows;
}

DataSize size_of(std::span<const Example> examples, std::int64_t rows) {
  return {std::ssize(examples), rows, total(examples, &Example::length),
          total(examples, &Example::learned)};
}

std::string size_line(std::string_view title, const DataSize& size) {
  return fmt::format("{:<12}{}, {} ({} trained on)\n", title, counted(size.examples, "example"),
                     counted(size.tokens, "token"), size.learned_tokens);
}

/// The rest is for validation, checkpoints and other programs.
bool is_comfortable(const MemoryNeed& need) { return need.total() <= need.available / 4 * 3; }

}  // namespace

void in_every_process(Cluster& cluster, const std::function<void()>& work) {
  if (cluster.size() == 1) return work();
  cluster.meet(Cluster::Purpose::file, [&] {
    work();
    return Cluster::Share{};
  });
}

const ExampleList& Setup::shown_examples() const {
  return (data_.training.examples.empty() ? data_.validation : data_.training).examples;
}

double Setup::rate() const {
  return options_.rate.value_or(usual_rate(options_, model_.facts().width, has_preferences_));
}

bool Setup::may_end_early() const {
  return plan_->may_end_early() && !data_.validation.examples.empty() && !has_preferences_;
}

void Setup::make_stepper() {
  const auto loss = [decode = model_.decoder(), beta = options_.beta](
                        Trace& t, const std::vector<Tensor>& x) {
    return loss_of_arrays(t, decode, x, beta);
  };
  const std::int64_t steps = std::max<std::int64_t>(plan_->steps(), 1);
  const AdamW optimizer{
      .rate = cosine_decay(rate(), {.steps = steps, .warm_up = steps / 20, .floor = rate() / 10}),
      .weight_decay = options_.weight_decay};
  Recipe recipe{.loss = loss,
                .weights = weights_,
                .rule = make_update_rule(optimizer),
                .clip_norm = 1,
                .lora = adaptation_.lora,
                // Some only choose the experts.
                .conventions = {.allows_unreached_weights = true}};
  const std::string norms = "*norm.weight";
  if (options_.full && unmatched_pattern({&norms, 1}, model_.facts().weights) == nullptr)
    recipe.groups = {{.names = norms, .weight_decay = 0}};
  if (recomputes_) recipe.recompute.emplace_back(layer_groups);
  if (has_preferences_) recipe.recompute.emplace_back(logit_groups);
  stepper_.emplace(std::move(recipe), cluster_);
}

void Setup::plan_within(const ReadData& read, const LengthLimit& limit,
                        const Tokenizer& tokenizer) {
  in_every_process(cluster_, [&] {
    data_ = fit_data(read, limit, tokenizer);
    model_.prepare_for(data_.length);
  });
  const std::int64_t row = limit.is_chosen ? limit.tokens : std::min(usual_row, limit.tokens);
  layout_ = {row,
             std::max(row, data_.length),
             options_.physical_batch,
             cluster_.size(),
             adaptation_.relabelled,
             packs_};
  if (has_preferences_ && packs_) {
    for (const Fitted* fitted : {&data_.training, &data_.validation}) {
      for (const Example& pair : fitted->examples)
        layout_.widest = std::max(layout_.widest, pair.length());
    }
  }
  plan_.emplace(shown_examples(), data_.length, options_);
  make_stepper();
}

MemoryNeed Setup::need_within(std::int64_t length) {
  Layout layout = layout_;
  layout.row = std::min(layout.row, length);
  layout.widest = std::min(layout.widest, has_preferences_ && packs_ ? 2 * length : length);
  const std::vector<Array> arrays = largest_arrays(layout, plan_->most_tokens(), has_preferences_);
  const Task task = options_.only_evaluates() ? Task::evaluate : Task::accumulate;
  MemoryNeed need;
  in_every_process(cluster_, [&] { need = stepper_->memory(task, stepper_->borrow(arrays)); });
  return need;
}

/// To within a sixteenth, since each try traces the model. 0 if even a short row is too much.
std::int64_t Setup::longest_that_fits() {
  constexpr std::int64_t shortest = 32;
  std::int64_t fitting = 0;
  for (std::int64_t failing = data_.length; failing - fitting > std::max(shortest, failing / 16);) {
    const std::int64_t length = (fitting + failing) / 2;
    const MemoryNeed need = need_within(length);
    (cluster_.any(need.total() > need.available / 10 * 9) ? failing : fitting) = length;
  }
  return fitting;
}

/// A card is idle on the few rows that suit a CPU. This halves them until they fit.
void Setup::fill_card() {
  constexpr std::int64_t most_tokens = 16384;
  if (options_.physical_batch || weights_.device().name() != "cuda") return;
  // Padding may double a step's tokens.
  const std::int64_t wanted = divide_up(2 * plan_->most_tokens(), cluster_.size());
  const std::int64_t width = layout_.widest;
  for (std::int64_t rows = std::min(wanted, most_tokens) / width; rows > 1; rows /= 2) {
    layout_.tokens_at_once = rows * width;
    const MemoryNeed need = need_within(width);
    if (cluster_.any(!is_comfortable(need))) continue;
    need_ = need;
    return;
  }
  layout_.tokens_at_once = 0;
}

/// Only on cpu. On cuda, the mask would replace the packed attention that skips other sequences.
void Setup::share_prefixes(const LengthLimit& limit, bool did_before) {
  if (!packs_ || model_.facts().has_state || weights_.device().name() != "cpu") return;
  const Layout apart = layout_;
  layout_.shares_prefixes = true;
  // Behind a long prefix, a row that holds two sequences is wider than any that was planned for.
  const std::int64_t prefix = shared_prefix(select_all(shown_examples()));
  if (!limit.is_chosen && !fitting_length_ && !has_preferences_ && 2 * prefix > layout_.row)
    layout_.widest = std::max(layout_.widest, row_behind_prefix(prefix));
  if (layout_.widest <= usual_row) return;  // the mask is then too small to plan for
  const MemoryNeed need = need_within(layout_.widest);
  if (cluster_.any(did_before ? !need.fits() : !is_comfortable(need))) {
    layout_ = apart;
  } else {
    need_ = need;
  }
}

void Setup::arrange(const ReadData& read, LengthLimit limit, const Tokenizer& tokenizer,
                    std::optional<std::int64_t> fitting_length,
                    std::optional<bool> shared_prefixes) {
  const auto plan_for_memory = [&](std::int64_t length) {
    fitting_length_ = limit.tokens = length;
    limit.owner = "the memory";
    plan_within(read, limit, tokenizer);
  };
  has_preferences_ = read.has_preferences;
  recomputes_ = options_.recompute;
  if (fitting_length && !limit.is_chosen) {
    plan_for_memory(std::clamp<std::int64_t>(*fitting_length, 1, limit.tokens));
  } else {
    plan_within(read, limit, tokenizer);
  }

  need_ = need_within(layout_.widest);
  if (!recomputes_ && cluster_.any(!is_comfortable(need_))) {
    recomputes_ = true;
    make_stepper();
    need_ = need_within(layout_.widest);
  }
  if (!limit.is_chosen && !fitting_length && cluster_.any(!need_.fits())) {
    if (const std::int64_t length = longest_that_fits()) {
      plan_for_memory(length);
      need_ = need_within(layout_.widest);
    }
  }
  in_every_process(cluster_, [&] {
    if (need_.fits()) return;
    fail("out of memory: even with recomputation, the run needs {}. Lower --length{}, or {}",
         need_.text(), options_.physical_batch > 1 ? " or --physical-batch" : "",
         options_.full ? "leave out --full" : "use a smaller or more tightly quantized model");
  });
  fill_card();
  if (shared_prefixes.value_or(true)) share_prefixes(limit, shared_prefixes.has_value());
}

DataSize Setup::training_size() {
  if (data_.training.examples.empty()) return {};
  std::int64_t rows = 0;
  for (std::int64_t step = 0; step < plan_->steps_per_epoch(); ++step)
    rows += count_rows(plan_->examples_of(step), layout_);
  return size_of(data_.training.examples, plan_->rows().value_or(rows));
}

DataSize Setup::validation_size() const {
  const ExampleList& examples = data_.validation.examples;
  return size_of(examples, count_rows(select_all(examples), layout_));
}

void Setup::describe_in(FinetuneReport& report) {
  report.training = training_size();
  report.validation = validation_size();
  report.length = data_.length;
  report.rate = rate();
  report.memory = need_.total();
  report.recomputed = recomputes_;
  report.planned_steps = plan_->steps();
}

std::string Setup::account(const FinetuneReport& described) const {
  if (options_.only_evaluates()) return size_line("evaluation", described.validation);
  std::string text = size_line("training", described.training);
  if (!data_.validation.examples.empty()) {
    text += size_line("validation", described.validation);
  } else {
    text += fmt::format(
        "{:<12}none{}\n", "validation",
        options_.validation_split
            ? ""
            : ": the data is too small to spare any. --validation-split holds some out anyway");
  }
  const bool names_precision = options_.precision || described.precision != "f32";
  const double epochs =
      static_cast<double>(plan_->steps()) / static_cast<double>(plan_->steps_per_epoch());
  text += fmt::format("{:<12}{}{} of {} ({:.3g} epoch{}), length {}, rate {}{}{}\n", "plan",
                      may_end_early() ? "up to " : "", counted(plan_->steps(), "step"),
                      plan_->batch_text(), epochs, epochs == 1 ? "" : "s", data_.length, rate(),
                      has_preferences_ ? fmt::format(", DPO with beta {}", options_.beta) : "",
                      names_precision ? ", precision " + described.precision : "");
  if (cluster_.size() > 1)
    text += fmt::format("{:<12}{}, which share each step\n", "processes", cluster_.size());
  return text + fmt::format("{:<12}{}{}{}\n", "memory", need_.text(),
                            recomputes_ ? ", recomputing" : "",
                            layout_.tokens_at_once > 0
                                ? fmt::format(", up to {} tokens at once", layout_.tokens_at_once)
                                : "");
}

}  // namespace einloom::models
