#include "ggml_opt/dataset.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ggml_opt/boundary.h"
#include "ggml_opt/context.h"

namespace einloom::ggml_opt {
namespace {

void check_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least) fail("{} is {}, but must be at least {}", name, value, least);
}

OwnedTensor make_column(std::string_view name, ggml_type type, std::int64_t width,
                        std::int64_t count) {
  if (static_cast<unsigned>(type) >= GGML_TYPE_COUNT || ggml_blck_size(type) == 0) {
    fail("the type of the {} is {}, which is no ggml_type", name, static_cast<int>(type));
  }
  if (width % ggml_blck_size(type) != 0) {
    fail("a row of the {} has {} elements, but {} needs a multiple of {}", name, width,
         ggml_type_name(type), ggml_blck_size(type));
  }
  return {ggml_backend_cpu_buffer_type(), type, {width, count, 1, 1}, name};
}

/// Those of one batch.
class Shards {
 public:
  /// `bytes` is the size of the batch's data.
  Shards(const ggml_opt_dataset& dataset, std::size_t bytes, std::int64_t index)
      : shard_size_(dataset.shard_size) {
    const std::size_t each = shard_bytes(*dataset.data);
    if (bytes == 0 || bytes % each != 0) {
      fail("the batch has {} bytes, which is no multiple of a shard's {} ({} datapoints of {})",
           bytes, each, shard_size_, describe(*dataset.data));
    }
    const auto count = static_cast<std::int64_t>(bytes / each);
    const std::int64_t batches = std::ssize(dataset.shards) / count;
    if (index < 0 || index >= batches) {
      fail("ibatch is {}, but the dataset has {} whole batches of {} datapoints", index, batches,
           count * shard_size_);
    }
    shards_ = std::span(dataset.shards).subspan(index * count, count);
  }

  std::int64_t size() const { return std::ssize(shards_) * shard_size_; }

  /// Calls `put(bytes, offset)` with each shard of `column`.
  void for_each_shard(const ggml_tensor& column, const auto& put) const {
    const std::size_t each = shard_bytes(column);
    const auto* start = static_cast<const std::byte*>(column.data);
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      put(std::span(start + shards_[i] * each, each), i * each);
    }
  }

  void copy(const ggml_tensor& column, void* to) const {
    for_each_shard(column, [&](std::span<const std::byte> shard, std::size_t offset) {
      std::memcpy(static_cast<std::byte*>(to) + offset, shard.data(), shard.size());
    });
  }

  void copy(const ggml_tensor& column, ggml_tensor& to) const {
    if (to.type != column.type || !ggml_is_contiguous(&to) ||
        ggml_nelements(&to) != size() * column.ne[0]) {
      fail(
          "{} cannot hold {} rows of the dataset's {}: it must be contiguous, of their type and "
          "of their size",
          describe(to), size(), describe(column));
    }
    for_each_shard(column, [&](std::span<const std::byte> shard, std::size_t offset) {
      set_bytes(to, shard, offset);
    });
  }

 private:
  std::size_t shard_bytes(const ggml_tensor& column) const { return column.nb[1] * shard_size_; }

  std::int64_t shard_size_;
  std::span<const std::int64_t> shards_;
};

bool are_class_indices(const ggml_tensor& column, const Shards& batch, const ggml_tensor& labels) {
  return column.type == GGML_TYPE_I32 && labels.type == GGML_TYPE_F32 && labels.ne[0] > 1 &&
         ggml_is_contiguous(&labels) && ggml_nrows(&labels) == batch.size() * column.ne[0];
}

void set_one_hot(const ggml_tensor& column, const Shards& batch, ggml_tensor& labels) {
  std::vector<std::int32_t> classes(ggml_nrows(&labels));
  batch.copy(column, classes.data());
  std::vector<float> rows(ggml_nelements(&labels));
  for (std::size_t row = 0; row < classes.size(); ++row) {
    if (classes[row] < 0 || classes[row] >= labels.ne[0]) {
      fail("the label {} is out of range for {} classes", classes[row], labels.ne[0]);
    }
    rows[row * labels.ne[0] + classes[row]] = 1;
  }
  set_bytes(labels, std::as_bytes(std::span(rows)));
}

void check_labels_agree(const ggml_opt_dataset& dataset, const void* labels_batch) {
  if (dataset.labels && labels_batch == nullptr) {
    fail("the dataset has labels, but labels_batch is NULL, as it is for the mean and sum losses");
  }
  if (!dataset.labels && labels_batch != nullptr) {
    fail("labels_batch asks for labels, but the dataset was made with an ne_label of 0");
  }
}

}  // namespace
}  // namespace einloom::ggml_opt

using namespace einloom::ggml_opt;

ggml_opt_dataset_t ggml_opt_dataset_init(ggml_type type_data, ggml_type type_label,
                                         int64_t ne_datapoint, int64_t ne_label, int64_t ndata,
                                         int64_t ndata_shard) {
  return guarded([&] {
    check_at_least("ne_datapoint", ne_datapoint, 1);
    check_at_least("ne_label", ne_label, 0);
    check_at_least("ndata", ndata, 1);
    check_at_least("ndata_shard", ndata_shard, 1);
    ggml_opt_dataset dataset{.data = make_column("data", type_data, ne_datapoint, ndata),
                             .shard_size = ndata_shard};
    if (ne_label > 0) dataset.labels = make_column("labels", type_label, ne_label, ndata);
    dataset.shards.resize(ndata / ndata_shard);
    std::iota(dataset.shards.begin(), dataset.shards.end(), 0);
    return new ggml_opt_dataset(std::move(dataset));
  });
}

void ggml_opt_dataset_free(ggml_opt_dataset_t dataset) { delete dataset; }

int64_t ggml_opt_dataset_ndata(ggml_opt_dataset_t dataset) {
  return guarded([&] { return required(dataset, "dataset").size(); });
}

ggml_tensor* ggml_opt_dataset_data(ggml_opt_dataset_t dataset) {
  return guarded([&] { return required(dataset, "dataset").data.get(); });
}

ggml_tensor* ggml_opt_dataset_labels(ggml_opt_dataset_t dataset) {
  return guarded(
      [&] { return required(dataset, "dataset").labels ? dataset->labels->get() : nullptr; });
}

void ggml_opt_dataset_shuffle(ggml_opt_context_t opt_ctx, ggml_opt_dataset_t dataset,
                              int64_t idata) {
  guarded([&] {
    const std::int64_t size = required(dataset, "dataset").size();
    if (idata > size || (idata >= 0 && idata % dataset->shard_size != 0)) {
      einloom::fail("idata is {}, but must be a multiple of the shard's {} datapoints, up to {}",
                    idata, dataset->shard_size, size);
    }
    const std::span shards =
        std::span(dataset->shards).first((idata < 0 ? size : idata) / dataset->shard_size);
    std::shuffle(shards.begin(), shards.end(), required(opt_ctx, "opt_ctx").shuffler);
  });
}

void ggml_opt_dataset_get_batch(ggml_opt_dataset_t dataset, ggml_tensor* data_batch,
                                ggml_tensor* labels_batch, int64_t ibatch) {
  guarded([&] {
    check_labels_agree(required(dataset, "dataset"), labels_batch);
    const Shards batch(*dataset, ggml_nbytes(&required(data_batch, "data_batch")), ibatch);
    batch.copy(*dataset->data, *data_batch);
    if (labels_batch == nullptr) return;
    const ggml_tensor& column = **dataset->labels;
    if (are_class_indices(column, batch, *labels_batch)) {
      set_one_hot(column, batch, *labels_batch);
    } else {
      batch.copy(column, *labels_batch);
    }
  });
}

void ggml_opt_dataset_get_batch_host(ggml_opt_dataset_t dataset, void* data_batch,
                                     size_t nb_data_batch, void* labels_batch, int64_t ibatch) {
  guarded([&] {
    check_labels_agree(required(dataset, "dataset"), labels_batch);
    const Shards batch(*dataset, nb_data_batch, ibatch);
    batch.copy(*dataset->data, &required(static_cast<std::byte*>(data_batch), "data_batch"));
    if (labels_batch != nullptr) batch.copy(**dataset->labels, labels_batch);
  });
}
