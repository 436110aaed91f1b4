// Running single batches: the compiled programs of a `Trainer`, and its state between them.
#pragma once

#include "runtime/adapter_file.h"
#include "runtime/state_updates.h"
#include "runtime/variant_cache.h"
#include "train/cluster/shards.h"
#include "train/step/loss_sums.h"
#include "train/step/step_graph.h"

namespace einloom {

using Batch = InputArrays;

/// The batches whose gradients are in the accumulators.
struct Accumulated {
  std::int64_t logical_batch = 0;
  std::int64_t examples = 0;
  double terms = 0;
  bool is_sum = false;
};

/// With the weights and the slots, all that the next step depends on.
struct Counters {
  std::uint64_t seed = 0;
  std::optional<std::int64_t> stream;  // among the trainers of its weights, from its first batch
  std::int64_t steps = 0;
  std::int64_t batches = 0;  // trained on; each has its own random key
  std::int64_t epochs = 0;   // begun by `fit`; each has its own order
  Accumulated accumulated;
};

/// The names that tell one model from another, sorted.
struct ModelNames {
  std::vector<std::string> tensors;  // the weights and state that the loss asks for
  std::vector<std::string> trained;

  bool operator==(const ModelNames&) const = default;
};

/// How two models differ, in words.
std::string difference(const ModelNames& ours, const ModelNames& theirs, std::string_view other);

/// Work for the host while a device runs this program.
using Meanwhile = std::function<void(Compiled&)>;

/// Which rows of a batch hold examples. Processes that pass all rows have them compared.
enum class BatchRows { all, own_shard };

namespace detail {

/// Once a program is compiled, nothing here allocates, except to keep predictions.
class Stepper {
 public:
  /// In a cluster, every process passes the whole of each batch, and runs its own shard of it.
  explicit Stepper(Recipe recipe, Cluster& cluster = Cluster::alone());

  /// Steps if the accumulated examples and these make up `logical_batch`; else accumulates.
  /// `meanwhile` is called once the program has started, unless there are several processes.
  Results train(std::int64_t logical_batch, Batch batch, const Meanwhile& meanwhile = {},
                BatchRows rows = BatchRows::all);
  /// `index` tells apart the random numbers of evaluations between two steps. A batch that
  /// `continues` is part of the same logical batch as the one before.
  Results evaluate(Batch batch, std::int64_t index, bool keep_predictions, bool continues = false,
                   BatchRows rows = BatchRows::all);
  /// The program for such a batch. Compiling it creates its weights.
  const Compiled& prepare(Task task, Batch batch);
  /// What that program would need in this process.
  MemoryNeed memory(Task task, Batch batch);

  Array accumulator(std::string_view name) const;
  /// Steps the optimizer now, with whatever has been accumulated.
  void apply_accumulated();
  void discard_accumulated();
  /// Empties the accumulators, and throws an error that says how many examples they held, with the
  /// `more_examples` of a batch that has failed.
  [[noreturn]] void drop_logical_batch(std::string_view reason, std::int64_t more_examples = 0);
  /// Before a save: the leading process's accumulators receive the others' shares.
  void leave_accumulated_to_leader();
  /// After a load: only the leading process keeps the accumulated gradients.
  void drop_copy_of_accumulated();
  void reset();

  /// Addresses that last until the next call.
  Batch borrow(const std::vector<Array>& arrays);
  std::int64_t next_evaluation() { return evaluations_++; }

  /// Of the latest optimizer step.
  double rate() const { return rate_; }
  double gradient_norm() const { return gradient_norm_; }
  /// What was wrong with the latest gradients, if the conventions let that pass. Else empty.
  const std::string& gradient_flaw() const { return gradient_flaw_; }

  Cluster& cluster() const { return cluster_; }
  const Shards& shards() const { return shards_; }
  const Recipe& recipe() const { return recipe_; }
  Store& weights() const { return Access::store(recipe_.weights); }
  /// The buffer of a weight, a state or a slot.
  Buffer& locate(const ir::Input& input);
  Store& slots() { return slots_; }
  const Store& slots() const { return slots_; }
  /// Throws if a custom optimizer has been traced and would ignore this slot of a checkpoint.
  void require_known_slot(const std::string& name) const;
  Counters& counters() { return counters_; }
  const Counters& counters() const { return counters_; }

  /// Known once a training step has been traced or a checkpoint loaded.
  const std::optional<ModelNames>& model() const { return model_; }
  bool has_traced() const { return !trained_.empty(); }
  std::span<const TrainedWeight> trained() const { return trained_; }
  bool trains(std::string_view name) const;
  /// Makes it an error, which names the file, for the loss to turn out to be another model.
  void expect_model(ModelNames names, std::string path);

 private:
  struct Variant {
    Task task;
    std::vector<Type> types;
    OutputPositions outputs;
    IndexCheck indices;
    bool is_sum;
    std::string obstacle_to_cutting;
    Compiled compiled;
    StateUpdates states;
  };

  Variant& variant_for(Task task, Batch batch);
  StepGraph trace(Task task, std::span<const Type> types);
  Variant compile(const StepGraph& traced, Task task, std::vector<Type> types);

  std::uint64_t key_of(std::uint64_t purpose) const;
  void mark_trained();
  void upload_coefficients(Buffer& buffer);
  Tally run(Variant& variant, Batch batch, std::uint64_t key, const Meanwhile& meanwhile = {});
  void handle_not_finite(const Variant& variant, Batch batch, std::uint64_t key);
  std::string describe_gradient_flaw(const Variant& variant) const;
  Array summed_slot(const std::string& name) const;
  std::span<Buffer* const> accumulators();
  void clear_accumulators();

  Tally run_shard(Task task, Batch batch, std::uint64_t key, BatchRows rows);
  Tally join(std::span<const Cluster::Share> shares);
  void compare_models(Batch batch);
  void share_accumulated();

  Recipe recipe_;
  Cluster& cluster_;
  Shards shards_;
  SumOverRanks sum_;
  bool compared_ = false;
  std::vector<Buffer*> accumulators_, updated_state_;
  Store slots_;
  std::set<std::string> custom_step_inputs_;  // once a custom optimizer has been traced
  Counters counters_;
  std::int64_t evaluations_ = 0;
  std::optional<ModelNames> model_;
  std::string unconfirmed_checkpoint_;  // where `model_` came from, until a trace agrees with it
  std::vector<TrainedWeight> trained_;
  std::vector<Store::Entry*> trained_entries_;  // found in the first step
  std::vector<std::string> updated_;            // by the model itself
  std::vector<Tuning> tunings_;
  AlphaCheck alphas_;
  VariantCache<Variant> variants_;
  std::optional<Variant> apply_;
  std::size_t slots_of_apply_ = 0;  // how many there were once it was compiled

  LossSums training_sums_, evaluation_sums_;
  std::vector<float> piece_sums_;  // of the latest batch
  std::vector<float> coefficients_;
  std::vector<const Array*> borrowed_;
  double rate_ = 0;
  double gradient_norm_ = 0;
  std::string gradient_flaw_;
};

}  // namespace detail

using detail::Stepper;

}  // namespace einloom
