// Examples in host memory, and the order in which their shards are taken.
#pragma once

#include <ggml-opt.h>

#include <optional>

#include "ggml_opt/tensors.h"

struct ggml_opt_dataset {
  einloom::ggml_opt::OwnedTensor data;
  std::optional<einloom::ggml_opt::OwnedTensor> labels;
  std::int64_t shard_size = 1;
  std::vector<std::int64_t> shards;

  std::int64_t size() const { return data.get()->ne[1]; }
};
