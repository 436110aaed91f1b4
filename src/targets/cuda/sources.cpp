// Filling a tensor from a random key, or from quantized blocks.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/quantized.h"
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// Those that kernels/sources.cuh has a function for.
constexpr std::string_view decoded_formats[] = {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0",   "q2_K",
                                                "q3_K", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs"};

}  // namespace

void add_random(Launches& launches, const plan::Call& call) {
  const std::int64_t count = element_count(call.results[0].shape);
  KernelWriter out(launches, "sources.cuh");
  const std::string key = out.read(call.inputs[0]);
  out.line("fill_uniform({}, {}, {}, {});", count,
           std::get<ir::RandomStream>(call.attributes).stream, key, out.write(call.results[0]));
  out.launch("random", count);
}

void add_dequantize(Launches& launches, const plan::Call& call) {
  const std::string& name = std::get<ir::Quantized>(call.attributes).format;
  if (std::ranges::count(decoded_formats, name) == 0) {
    fail("cuda cannot decode weights in the format {}. Quantize them to one of {}, or use cpu",
         name, fmt::join(decoded_formats, ", "));
  }
  const QuantizedFormat format = quantized_format(name);
  const std::int64_t count = element_count(call.results[0].shape);
  KernelWriter out(launches, "sources.cuh");
  const std::string blocks = out.read(call.inputs[0]);
  out.line("dequantize<formats::{}, {}, {}>({}, {}, {});", name, format.block_values,
           format.block_bytes, count, blocks, out.write(call.results[0]));
  out.launch("dequantize_" + name, count / 8);
}

}  // namespace einloom::cuda
