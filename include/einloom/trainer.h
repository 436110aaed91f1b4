// Training: single steps, epochs and whole runs. docs/training.md is the guide.
#pragma once

#include <einloom/dataset.h>
#include <einloom/loss.h>
#include <einloom/optimizer.h>
#include <einloom/program.h>
#include <einloom/results.h>

#pragma GCC visibility push(default)
namespace einloom {

/// Options of `Trainer`.
struct TrainerOptions {
  /// Other settings for some of the weights, by name.
  std::vector<ParameterGroup> groups;
  /// If the norm of all gradients together is larger than this, they are scaled down to it.
  std::optional<double> clip_norm;
  /// Under `mpirun`, whether the processes train one model together, each on its part of every
  /// batch. If not, each trains on its own.
  bool data_parallel = true;
  /// Trains adapters, and freezes every other weight that no group unfreezes. Checkpoints then
  /// leave those out.
  std::optional<LoraOptions> lora;
  /// Gradient checkpointing, for the groups (`Trace::group`) that match a pattern, as "block.*".
  /// Only their inputs are kept, and the backward pass recomputes the rest. Results stay the same.
  std::vector<std::string> recompute;
};

/// The bytes of a device's memory that training takes.
struct MemoryNeed {
  /// The weights and state that the loss uses, mapped from a file or not.
  std::size_t weights = 0;
  /// The optimizer's moments, the accumulators, and f32 copies of half-precision weights.
  std::size_t optimizer = 0;
  /// The batch, activations and gradients.
  std::size_t working = 0;
  /// What the device has for these: what is free, and what they occupy already.
  std::size_t available = 0;

  /// All that it takes.
  std::size_t total() const { return weights + optimizer + working; }
  /// Whether there is enough.
  bool fits() const { return total() <= available; }
  /// The figures, in one line.
  std::string text() const;
};

/// How a dataset is cut into batches. The last one may be shorter.
struct Batching {
  /// The logical batch: the examples of one optimizer step.
  std::int64_t batch = 32;
  /// How many examples a process runs at once, with their gradients accumulated. By default, its
  /// whole part of the batch.
  OptionalWholeNumber physical_batch;
};

/// One optimizer step of `Trainer::fit`.
struct StepReport {
  /// The trainer's steps so far, this one included.
  std::int64_t step = 0;
  /// The epoch of the run, from 1.
  std::int64_t epoch = 0;
  /// The learning rate.
  double rate = 0;
  /// The norm of the gradients, before any clipping.
  double gradient_norm = 0;
  /// The results of this step's batch.
  Results results;
};

/// One epoch of `Trainer::fit`, or as much of it as ran.
struct EpochReport {
  /// The epoch of the run, from 1.
  std::int64_t epoch = 0;
  /// The results of its steps.
  Results training;
  /// The results on the validation data at its end. Empty without such data.
  Results validation;
};

/// Options of `Trainer::fit`.
struct FitOptions {
  /// As in `Batching`.
  std::int64_t batch = 32;
  /// As in `Batching`.
  OptionalWholeNumber physical_batch;
  /// The run ends after this many epochs. With neither `epochs` nor `steps`, after one.
  OptionalWholeNumber epochs;
  /// The run ends after this many optimizer steps.
  OptionalWholeNumber steps;

  /// Whether each epoch has a new order, which the seed of the `Weights` decides.
  bool shuffle = true;
  /// As in `ShuffleOptions`.
  std::int64_t shard = 1;

  /// The share of the examples, at the end of the dataset, that is kept for validation.
  double validation_split = 0;
  /// Validation data of its own, in place of a split.
  std::optional<Dataset> validation;

  /// A file that is written after every epoch and at the end. If it exists, the run resumes there.
  std::string checkpoint;
  /// The checkpoint is also written after every so many steps.
  OptionalWholeNumber checkpoint_every;
  /// Whether to resume although the code of the loss or of a custom optimizer, or the first
  /// weights, have changed since the checkpoint, as after a rewrite that computes the same.
  bool allow_edited_model = false;
  /// A CSV file that gets a row for each step.
  std::string log;
  /// Whether to draw a progress bar on standard error, if that is a terminal.
  bool progress = true;

  /// Called after each step.
  std::function<void(const StepReport&)> on_step;
  /// Called after each epoch, also after a last one that a limit cuts short.
  std::function<void(const EpochReport&)> on_epoch;
  /// Asked before each step. If it says true, the run ends as it does at a limit.
  std::function<bool()> stop;
};

/// Options of `Trainer::reset`.
struct ResetOptions {
  /// Whether the optimizer's state and the step count go too.
  bool optimizer = true;
};

/// Changes weights so that a loss falls. A batch is an array for each tensor of the loss function,
/// with as many examples as the first one has rows. A loss or a gradient that is not finite spoils
/// no weight, and throws an `Error` that says where it arose. Call it from one thread at a time.
class Trainer {
 public:
  /// Trains every weight that `loss` asks for, unless it is frozen or quantized.
  Trainer(Traced<Loss> loss, const Weights& weights, Optimizer optimizer = AdamW{},
          TrainerOptions options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Trains for epochs, with shuffling, validation and checkpoints. Returns a report of each epoch.
  std::vector<EpochReport> fit(const Dataset& data, const FitOptions& options = {});
  /// Trains on every example once, in the dataset's order.
  Results epoch(const Dataset& data, const Batching& batching = {});
  /// Runs every example forward, and changes nothing.
  Results evaluate(const Dataset& data, const Batching& batching = {});

  /// One optimizer step on this batch, together with any that were accumulated before it.
  template <class... Arrays>
    requires(std::is_same_v<Arrays, Array> && ...)
  Results step(const Arrays&... batch) {
    return train(1, std::array<const Array*, sizeof...(batch)>{&batch...});
  }
  Results step(const std::vector<Array>& batch);

  /// Adds this batch's gradients to the accumulator. Once that holds `logical_batch` examples, the
  /// optimizer steps.
  template <class... Arrays>
    requires(std::is_same_v<Arrays, Array> && ...)
  Results accumulate(WholeNumber logical_batch, const Arrays&... batch) {
    return train(logical_batch, std::array<const Array*, sizeof...(batch)>{&batch...});
  }
  Results accumulate(WholeNumber logical_batch, const std::vector<Array>& batch);

  /// Runs this batch forward, and changes nothing.
  template <class... Arrays>
    requires(std::is_same_v<Arrays, Array> && ...)
  Results evaluate(const Arrays&... batch) {
    return forward(std::array<const Array*, sizeof...(batch)>{&batch...});
  }
  Results evaluate(const std::vector<Array>& batch);

  /// The part of the logical batch's gradient by this weight that has been accumulated so far.
  /// It is zero right after an optimizer step.
  Array accumulator(std::string_view name) const;
  /// The optimizer steps so far.
  std::int64_t steps() const;
  /// Empties the accumulator, and by default forgets the optimizer's state. The weights stay.
  void reset(const ResetOptions& options = {});

  /// Writes a checkpoint: the weights and all that the next step depends on. The file is replaced
  /// whole or not at all.
  void save(const std::string& path) const;
  /// Returns to a checkpoint. If it throws, nothing has changed.
  void load(const std::string& path);

  /// What `accumulate` needs for a batch like this, or `step` if it is the whole logical batch.
  /// It allocates none of that. A step that does not fit is refused with these figures.
  MemoryNeed memory(const std::vector<Array>& batch, WholeNumber logical_batch = 1) const;

  /// The graph of `step` for a batch like this, and what the device makes of it, as text.
  std::string explain(const std::vector<Array>& batch);

 private:
  Results train(std::int64_t logical_batch, std::span<const Array* const> batch);
  Results forward(std::span<const Array* const> batch);

  std::unique_ptr<detail::Stepper> stepper_;
};

}  // namespace einloom
#pragma GCC visibility pop
