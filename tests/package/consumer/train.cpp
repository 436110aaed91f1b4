// train DEVICE: fits y = 2 a - 3 b, and prints the two factors and the number of processes.
#include <einloom/einloom.h>

#include <cstdio>

using namespace einloom;

Loss loss(Trace& t, Tensor x, Tensor y) {
  return squared_error_loss(dot("b [c], [c] -> b", x, t.weight("factors", init::zeros)), y);
}

int main(int /*argc*/, char** argv) try {
  const Dataset data({Array({4, 2}, {1, 0, 0, 1, 1, 1, 1, -1}), Array({4}, {2, -3, -1, 5})});
  const Weights weights(Device::open(argv[1], {.threads = 1}));
  Trainer(loss, weights, SGD{.rate = 0.5}).fit(data, {.batch = 4, .epochs = 12});
  const std::vector<double> factors = weights.get("factors").values();
  if (process_rank() == 0) std::printf("%.3f %.3f %d\n", factors[0], factors[1], process_count());
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
