// The models that `einloom-bench` trains. Weights and data are those of torch_bench.py.
#pragma once

#include <einloom/einloom.h>

namespace bench {

struct Batch {
  einloom::Array inputs, labels;
};

struct Workload {
  einloom::Trainer trainer;
  std::vector<Batch> batches;
  std::int64_t parameters = 0;

  /// Trains on the batch whose turn it is, and gives its loss.
  double step();
};

/// Factors on a workload's sizes. Only the transformers can have more layers.
struct Scale {
  std::int64_t layers = 1, batch = 1;
};

const std::vector<std::string>& workload_names();
Workload make_workload(const std::string& name, const einloom::Device& device,
                       const Scale& scale = {});

}  // namespace bench
