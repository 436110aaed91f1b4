#include "train/cluster/shards.h"

#include <algorithm>

#include "base/array.h"
#include "base/error.h"
#include "storage/checksum.h"

namespace einloom {
namespace {

/// Without rows, all of the batch is one example.
bool has_rows(InputArrays batch) { return !batch.empty() && !batch[0]->shape().empty(); }

bool is_divided(const Array& array, InputArrays batch) {
  return !array.shape().empty() && array.shape()[0] == batch[0]->shape()[0];
}

}  // namespace

RowRange Shards::own_rows(std::int64_t all) const {
  const std::int64_t even = all / count_, spare = all % count_;
  return {rank_ * even + std::min<std::int64_t>(rank_, spare), even + (rank_ < spare ? 1 : 0)};
}

bool Shards::is_idle(InputArrays batch) const {
  return rank_ >= (has_rows(batch) ? batch[0]->shape()[0] : 1);
}

InputArrays Shards::own(InputArrays batch) {
  if (count_ == 1 || !has_rows(batch) || batch[0]->shape()[0] == 0) return batch;
  const std::int64_t all = batch[0]->shape()[0];
  const auto [first, rows] = is_idle(batch) ? RowRange{0, 1} : own_rows(all);

  std::vector<Array>& pieces = pieces_for(batch, rows);
  addresses_.assign(batch.begin(), batch.end());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!is_divided(*batch[i], batch)) continue;
    const std::size_t row_bytes = batch[i]->bytes().size() / all;
    std::ranges::copy(batch[i]->bytes().subspan(first * row_bytes, rows * row_bytes),
                      pieces[i].bytes().begin());
    addresses_[i] = &pieces[i];
  }
  return addresses_;
}

std::vector<Array>& Shards::pieces_for(InputArrays batch, std::int64_t rows) {
  const auto has_type = [](const Array* array, const Type& type) {
    return array->dtype() == type.dtype && array->shape() == type.shape;
  };
  for (Layout& layout : layouts_) {
    if (std::ranges::equal(batch, layout.whole, has_type)) return layout.pieces;
  }
  constexpr std::size_t most_layouts = 8;
  if (layouts_.size() == most_layouts) layouts_.pop_front();
  Layout& layout = layouts_.emplace_back();
  for (const Array* array : batch) {
    layout.whole.push_back(type_of(*array));
    Array& piece = layout.pieces.emplace_back();
    if (!is_divided(*array, batch)) continue;
    Shape shape = array->shape();
    shape[0] = rows;
    piece = Array(array->dtype(), shape);
  }
  return layout.pieces;
}

std::uint64_t checksum_of(InputArrays batch) {
  Checksum checksum;
  for (const Array* array : batch) {
    checksum.add(std::as_bytes(std::span(array->shape())));
    checksum.add(array->bytes());
  }
  return checksum.value();
}

void require_same_batch(std::span<const Cluster::Share> shares) {
  for (const Cluster::Share& share : shares) {
    if (share.check == shares[0].check) continue;
    fail(
        "Trainer: process {} has another batch than process 0. Give every process the same data: "
        "the trainer takes its own part",
        &share - shares.data());
  }
}

detail::Tally join_shards(std::span<const Cluster::Share> shares) {
  require_same_batch(shares);
  detail::Tally whole{.is_sum = shares[0].tally.is_sum};
  for (const Cluster::Share& share : shares) {
    whole.examples += share.tally.examples;
    whole.weight += share.tally.weight;
    whole.total += share.tally.total;
    whole.judged += share.tally.judged;
    whole.correct += share.tally.correct;
  }
  if (whole.is_sum) whole.weight = 1;
  whole.batches = whole.weight != 0 ? 1 : 0;
  return whole;
}

}  // namespace einloom
