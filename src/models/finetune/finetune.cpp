#include "models/finetune/finetune.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>

#include "base/error.h"
#include "models/finetune/base_file.h"
#include "models/finetune/hub.h"
#include "models/finetune/loss_curve.h"
#include "models/finetune/monitor.h"
#include "models/finetune/run_data.h"
#include "models/finetune/run_files.h"
#include "models/finetune/trained_file.h"
#include "models/llama.h"
#include "storage/mapped_file.h"
#include "storage/output.h"
#include "train/cluster.h"
#include "train/examples.h"

namespace einloom::models {
namespace {

constexpr const char* date_note = "date";
constexpr const char* first_loss_note = "first validation loss";

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("{}-{:02}-{:02}", 1900 + local.tm_year, local.tm_mon + 1, local.tm_mday);
}

std::string fingerprint(const Packed& packed) { return Examples::of(packed.rows).fingerprint(); }

DataSize size_of(const Packed& packed) {
  return {packed.examples, packed.rows.size(), packed.tokens, packed.learned};
}

class Run {
 public:
  explicit Run(const FinetuneOptions& options) : options_(options), files_(options.output) {}

  FinetuneReport complete() {
    in_every_process([&] { options_.model = resolve_model(options_.model); });
    cluster_.on_leader([&] { claim_outputs(); });
    find_checkpoint();
    try {
      in_every_process([&] { read_inputs(); });
      make_trainer();
      tell(data_->account);
      if (options_.full) in_every_process([&] { load_as_f32(*weights_, base_->file()); });
      in_every_process([&] { base_->require_unchanged(); });
      begin();
      train();
    } catch (const Error&) {
      if (base_) base_->require_unchanged();  // the cause of whatever went wrong
      throw;
    }
    cluster_.on_leader([&] { write_results(); });
    return report_;
  }

 private:
  /// If it throws in one process, it throws in all.
  void in_every_process(const std::function<void()>& work) {
    if (cluster_.size() == 1) return work();
    cluster_.meet(Cluster::Purpose::file, [&] {
      work();
      return Cluster::Share{};
    });
  }

  void tell(const std::string& text) const {
    if (cluster_.leads()) std::fputs(text.c_str(), stderr);
  }

  double alpha() const { return options_.alpha.value_or(2 * options_.rank); }
  double rate() const { return options_.rate.value_or(options_.full ? 2e-5 : 2e-4); }

  /// Enough tokens at once for efficient products.
  std::int64_t physical_batch() const {
    return std::min(options_.batch,
                    options_.physical_batch.value_or(divide_up(256, data_->length)));
  }

  std::int64_t planned_steps() const {
    constexpr std::int64_t usual_epochs = 3;
    if (options_.steps && !options_.epochs) return *options_.steps;
    const std::int64_t per_epoch = divide_up(data_->training.rows.size(), options_.batch);
    return std::min(options_.steps.value_or(INT64_MAX),
                    options_.epochs.value_or(usual_epochs) * per_epoch);
  }

  /// The curve's lock also guards the log and the checkpoint, whose names have the same stem.
  void claim_outputs() {
    files_.check({options_.model, options_.data, options_.validation, options_.chat_template});
    output_.emplace(files_.output, options_.full ? full_model_output : adapter_output);
    curve_.emplace(files_.curve, curve_output);
  }

  void find_checkpoint() {
    resumes_ = cluster_.any(cluster_.leads() && may_exist(files_.state));
    if (resumes_) {
      cluster_.read_leaders_file(files_.notes,
                                 [&](const std::string& path) { notes_ = read_notes(path); });
    }
    // A template may state the date, and must give the same tokens when the run resumes.
    notes_.emplace(date_note, today());
  }

  void read_inputs() {
    weights_.emplace(Device::open(options_.device, {.threads = options_.threads}),
                     WeightsOptions{.seed = options_.seed});
    base_.emplace(options_.model);
    model_ = read_architecture(options_.model);
    data_ = read_run_data(options_, model_, notes_.at(date_note));
    report_ = {.training = size_of(data_->training),
               .validation = data_->validation ? size_of(*data_->validation) : DataSize{},
               .truncated_lines = data_->truncated_lines,
               .dropped_lines = data_->dropped_lines,
               .planned_steps = planned_steps(),
               .checkpoint = files_.checkpoint,
               .log = files_.log,
               .curve = files_.curve};
    if (cluster_.leads()) note_settings();
    if (options_.full) {
      check_float_model(base_->file());  // it is copied once it is known to fit
    } else {
      base_->file().load_into(*weights_);
    }
  }

  /// All that decides the result, causes before their effects. A resumed run must have the same.
  void note_settings() {
    const auto note = [&](const std::string& name, const auto& setting) {
      const std::string value = fmt::to_string(setting);
      if (!resumes_) notes_[name] = value;
      if (notes_[name] == value) return;
      fail(
          "{}: it is the checkpoint of another run: its {} is {}, but this run's is {}. To start "
          "anew, remove it or choose another --output",
          files_.checkpoint, name, notes_[name], value);
    };
    note("--model", base_->fingerprint());
    note("--full", options_.full);
    note("--rank", options_.rank);
    note("--alpha", alpha());
    note("--dropout", options_.dropout);
    note("--targets", fmt::join(std::set(options_.targets.begin(), options_.targets.end()), ","));
    note("--rate", rate());
    note("--weight-decay", options_.weight_decay);
    note("--seed", options_.seed);
    note("--length", data_->length);
    note("--batch", options_.batch);
    note("--physical-batch", physical_batch());
    note("training data", fingerprint(data_->training));
    note("validation data", data_->validation ? fingerprint(*data_->validation) : "none");
    note("number of steps", planned_steps());
  }

  Trainer trainer_for(bool recompute) const {
    const auto loss = [model = model_](Trace& t, const std::vector<Tensor>& batch) {
      return next_token_loss(t, model, batch[0], batch[1], batch.size() > 2 ? batch[2] : Tensor{});
    };
    const std::int64_t steps = planned_steps();
    const Schedule schedule =
        cosine_decay(rate(), {.steps = steps, .warm_up = steps / 20, .floor = rate() / 10});

    TrainerOptions training{.clip_norm = 1};
    if (recompute) training.recompute = {"blk.*"};
    if (options_.full) {
      training.groups = {{.names = "*norm.weight", .weight_decay = 0}};
    } else {
      training.lora = {
          .targets = {}, .rank = options_.rank, .alpha = alpha(), .dropout = options_.dropout};
      for (const std::string& target : options_.targets) {
        training.lora->targets.push_back("blk.*." + target + ".weight");
      }
    }
    return {loss, *weights_, AdamW{.rate = schedule, .weight_decay = options_.weight_decay},
            training};
  }

  void make_trainer() {
    const auto need_with = [&](bool recompute) {
      MemoryNeed need;
      in_every_process([&] {
        report_.recomputed = recompute;
        trainer_ = trainer_for(recompute);
        need = trainer_->memory(data_->training.rows.batch(0, physical_batch()), options_.batch);
      });
      return need;
    };
    MemoryNeed need = need_with(options_.recompute);
    // The rest is for validation, checkpoints and other programs.
    const bool tight = need.total() > need.available / 4 * 3;
    if (!options_.recompute && cluster_.any(tight)) need = need_with(true);
    report_.memory = need.total();
    in_every_process([&] {
      if (need.fits()) return;
      fail("out of memory: even with recomputation, the run needs {}. Lower --length{}, or {}",
           need.text(), physical_batch() > 1 ? " or --physical-batch" : "",
           options_.full ? "leave out --full" : "use a smaller or more tightly quantized model");
    });
    tell(fmt::format("memory      {}{}\n", need.text(), report_.recomputed ? ", recomputing" : ""));
  }

  void begin() {
    if (data_->validation) {
      if (!resumes_) {
        const Results first =
            trainer_->evaluate(data_->validation->rows, {options_.batch, physical_batch()});
        notes_[first_loss_note] = fmt::to_string(first.loss());
      }
      report_.validation_loss_before = std::strtod(notes_[first_loss_note].c_str(), nullptr);
      tell(fmt::format("before training: validation perplexity {:.4g}\n",
                       std::exp(*report_.validation_loss_before)));
    }
    if (!resumes_) cluster_.on_leader([&] { files_.begin(notes_); });
  }

  void train() {
    const Packed& training = data_->training;
    FitOptions fit{.batch = options_.batch,
                   .physical_batch = physical_batch(),
                   .steps = planned_steps(),
                   .checkpoint = files_.state,
                   .checkpoint_every = options_.checkpoint_every,
                   .allow_edited_model = true,  // by an upgrade; the notes identify the run
                   .log = files_.log};
    if (data_->validation) fit.validation = data_->validation->rows;
    Monitor monitor(
        *trainer_, planned_steps(),
        static_cast<double>(training.tokens) / static_cast<double>(training.rows.size()));
    monitor.attach(fit);
    const std::vector<EpochReport> epochs = trainer_->fit(training.rows, fit);

    report_.steps = trainer_->steps();
    report_.resumed_at = report_.steps - monitor.steps_seen();
    report_.tokens_per_second = monitor.tokens_per_second();
    if (epochs.empty()) return;
    report_.training_loss = epochs.back().training.loss();
    if (data_->validation) report_.validation_loss = epochs.back().validation.loss();
  }

  void write_results() const {
    draw_loss_curve(*curve_, files_.log, report_.validation_loss_before);
    if (!report_.finished()) return;
    base_->require_same(notes_.at("--model"));
    if (options_.full) {
      write_full_model(*output_, *weights_, base_->file());
    } else {
      write_adapter(*output_, *weights_, model_, alpha());
    }
    files_.remove_checkpoint();
  }

  FinetuneOptions options_;
  const RunFiles files_;
  Cluster& cluster_ = Cluster::of_job();
  std::optional<Output> output_, curve_;  // of the leading process
  std::optional<BaseFile> base_;
  bool resumes_ = false;
  Notes notes_;
  Architecture model_;
  std::optional<RunData> data_;
  std::optional<Weights> weights_;
  std::optional<Trainer> trainer_;
  FinetuneReport report_;
};

}  // namespace

FinetuneReport finetune(const FinetuneOptions& options) { return Run(options).complete(); }

}  // namespace einloom::models
