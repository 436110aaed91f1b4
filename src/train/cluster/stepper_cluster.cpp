// The members of `Stepper` that only run in a cluster of several processes.
#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/random.h"
#include "storage/checksum.h"
#include "train/step/stepper.h"

namespace einloom::detail {

using Purpose = Cluster::Purpose;

Tally Stepper::run_shard(Task task, Batch batch, std::uint64_t key, BatchRows rows) {
  if (task != Task::evaluate && !compared_) compare_models(batch);
  const auto work = [&] {
    const Batch shard = shards_.own(batch);
    Variant& variant = variant_for(task, shard);
    if (!variant.obstacle_to_cutting.empty()) throw Error(variant.obstacle_to_cutting);
    Cluster::Share share{.check = rows == BatchRows::all ? checksum_of(batch) : 0,
                         .loss_sums = variant.outputs.loss_sums};
    piece_sums_.clear();
    if (!shards_.is_idle(batch))
      share.tally = run(variant, shard, random_bits(key, cluster_.rank()));
    return share;
  };
  if (task == Task::evaluate) return join(cluster_.meet(Purpose::evaluate, work));
  try {
    return join(cluster_.meet(Purpose::train, work));
  } catch (const std::exception& error) {
    // Some processes may have added their shard.
    drop_logical_batch(error.what(), batch.empty() ? 1 : rows_in(batch[0]->shape()));
  }
}

Tally Stepper::join(std::span<const Cluster::Share> shares) {
  Tally whole = join_shards(shares);
  piece_sums_.resize(std::ranges::max(shares, {}, &Cluster::Share::loss_sums).loss_sums);
  if (piece_sums_.empty()) return whole;
  cluster_.sum(piece_sums_);
  set_loss(whole, piece_sums_);
  return whole;
}

void Stepper::compare_models(Batch batch) {
  const auto shares = cluster_.meet(Purpose::compare, [&] {
    prepare(Task::accumulate, batch);
    Checksum checksum;
    checksum.add(std::as_bytes(std::span(&counters_.seed, 1)));
    checksum.add(std::as_bytes(std::span(&counters_.steps, 1)));
    for (const TrainedWeight& weight : trained_) {
      checksum.add(weights().find(weight.name)->buffer->to_array().bytes());
    }
    Cluster::Share share{.check = checksum.value()};
    for (const Buffer* state : updated_state_) share.tally.examples += state->type().elements();
    return share;
  });
  for (int rank = 1; rank < cluster_.size(); ++rank) {
    if (shares[rank].check != shares[0].check) {
      fail(
          "Trainer: process {} starts from other weights or another seed than process 0. Give all "
          "the same seed and the same files",
          rank);
    }
    if (shares[rank].tally.examples != shares[0].tally.examples) {
      fail(
          "Trainer: the model's state has another size in process {} than in process 0. State "
          "that is kept for each example cannot be shared among processes",
          rank);
    }
  }
  compared_ = true;
}

void Stepper::share_accumulated() {
  if (cluster_.size() == 1) return;
  if (!sum_) sum_ = cluster_.connect(*weights().target());
  sum_(accumulators());
  for (Buffer* state : updated_state_) cluster_.copy_from_leader(*state);
}

void Stepper::leave_accumulated_to_leader() {
  if (cluster_.size() == 1 || counters_.accumulated.examples == 0) return;
  cluster_.meet(Purpose::sum, [] { return Cluster::Share{}; });
  share_accumulated();
  drop_copy_of_accumulated();
}

void Stepper::drop_copy_of_accumulated() {
  if (cluster_.leads()) return;
  const Accumulated accumulated = counters_.accumulated;
  clear_accumulators();
  counters_.accumulated = accumulated;
}

}  // namespace einloom::detail
