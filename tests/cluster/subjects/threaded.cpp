// threaded LEVEL: starts MPI itself at the level `single` or `serialized`, and takes a training
// step in the main thread and one in another.
#include <einloom/einloom.h>
#include <fmt/format.h>
#include <mpi.h>

#include <future>

int main(int /*argc*/, char** argv) {
  using namespace einloom;
  const bool is_single = std::string_view(argv[1]) == "single";
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, is_single ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED,
                  &granted);
  const auto loss = [](Trace& t, Tensor x) { return mean(x * t.weight("w", {}, init::ones)); };
  try {
    Trainer trainer(loss, Weights(Device::open("reference")));
    const auto step = [&](const char* thread) {
      trainer.step({Array({2}, {1, 2})});
      if (process_rank() == 0) fmt::println("{} stepped", thread);
    };
    step("main");
    std::async(std::launch::async, step, "other").get();
  } catch (const Error& error) {
    if (process_rank() == 0) fmt::println("{}", error.what());
  }
  MPI_Finalize();
}
