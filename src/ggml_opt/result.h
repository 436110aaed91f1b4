// What evaluations have measured so far.
#pragma once

#include <einloom/results.h>
#include <ggml-opt.h>

struct ggml_opt_result {
  einloom::Results totals;
  std::vector<std::int32_t> predictions;
};
