// What a token costs on `cpu`, with 256 positions of a KV cache in use, by its capacity and type.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

namespace {

using namespace einloom;

constexpr std::int64_t layers = 4, heads = 8, head_size = 64, position = 255;

Tensor decode(Trace& t, Tensor x, Tensor start, std::int64_t slots, DType dtype) {
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const Group group = t.group("layer", layer);
    const auto remembered = [&](std::string_view name) {
      Tensor cache = t.state(name, {x.size(0), slots, heads, head_size}, dtype);
      Tensor updated = scatter(cache, reshape(start, {1, 1, 1, 1}), x, 1);
      t.update(cache, updated);
      return updated;
    };
    Tensor keys = remembered("keys");
    x = attention(x, keys, remembered("values"), {.causal = true, .offset = start});
  }
  return x;
}

double median_milliseconds(std::int64_t batch, std::int64_t slots, DType dtype) {
  Program step([&](Trace& t, Tensor x, Tensor start) { return decode(t, x, start, slots, dtype); },
               Device::open("cpu"));
  const Array x(DType::f32, {batch, 1, heads, head_size});
  const Array start = Array::of(DType::i32, {}, std::vector<double>{position});
  std::vector<double> times(31);
  for (double& time : times) {
    const auto before = std::chrono::steady_clock::now();
    step(x, start);
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - before)
               .count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() try {
  for (const std::int64_t batch : {1, 2}) {
    for (const std::int64_t slots : {256, 8192}) {
      fmt::println("batch {}, {:4} slots: {:.2f} ms in f32, {:.2f} ms in f16", batch, slots,
                   median_milliseconds(batch, slots, DType::f32),
                   median_milliseconds(batch, slots, DType::f16));
    }
  }
  return 0;
} catch (const std::exception& error) {
  fmt::println(stderr, "cache-bench: {}", error.what());
  return 2;
}
