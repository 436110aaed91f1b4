// The `Gpu` that is a real card.
#include <list>
#include <mutex>

#include "targets/cuda/local_rank.h"
#include "targets/cuda/module.h"
#include "targets/cuda/nvidia/blas.h"
#include "targets/cuda/nvidia/dnn.h"
#include "targets/cuda/nvidia/graph.h"
#include "targets/cuda/nvidia/kernels.h"
#include "targets/cuda/target.h"

namespace einloom::cuda {
namespace {

/// The first visible card or, under mpirun or srun, one for each process of a machine.
int choose_device() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  if (driver == 0) fail("this machine has no NVIDIA driver");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail("the NVIDIA driver is for CUDA {}, but this build needs one for CUDA {}", driver / 1000,
         CUDART_VERSION / 1000);
  }
  int count = 0;
  if (const char* failure = failure_of(cudaGetDeviceCount(&count))) fail("{}", failure);
  return local_rank() % count;
}

cudaDeviceProp select_and_describe(int device) {
  cudaDeviceProp description{};
  check(cudaGetDeviceProperties(&description, device), "describe the GPU");
  if (description.major < 8) {
    fail("{} has compute capability {}.{}, but einloom needs 8.0 or later", description.name,
         description.major, description.minor);
  }
  check(cudaSetDevice(device), "select the GPU");
  return description;
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return stream;
}

/// The routines of one library, each made once.
template <class Description>
class Known {
 public:
  Routine* find_or(const Description& wanted, const auto& make) {
    for (const auto& [description, routine] : routines_) {
      if (description == wanted) return routine.get();
    }
    return routines_.emplace_back(wanted, make()).second.get();
  }

 private:
  std::list<std::pair<Description, std::unique_ptr<Routine>>> routines_;
};

/// A process has one, which is never destroyed: at exit the runtime may go before it could be.
class Card final : public Gpu {
 public:
  explicit Card(int device) : Card(device, select_and_describe(device)) {}

  const Properties& properties() const override { return properties_; }

  std::size_t free_memory() override {
    const auto turn = take_turn();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "ask for the free memory");
    return free;
  }

  std::byte* allocate(std::size_t bytes) override {
    const auto turn = take_turn();
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or a library would later take it for a failure of its own
      return nullptr;
    }
    check(status, "allocate memory");
    return static_cast<std::byte*>(memory);
  }

  void release(std::byte* memory) noexcept override {
    const std::scoped_lock lock(mutex_);
    check_release(cudaSetDevice(device_));
    check_release(cudaStreamSynchronize(stream_));
    check_release(cudaFree(memory));
  }

  // The host's memory is pageable, so these copies return only once they have staged it.
  void upload(std::byte* to, std::span<const std::byte> from) override {
    const auto turn = take_turn();
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, stream_),
          "copy to the GPU");
  }

  void upload_aside(std::byte* to, std::span<const std::byte> from) override {
    const auto turn = take_turn();
    check(cudaStreamWaitEvent(aside_, copied_), "order two copies");
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, aside_),
          "copy to the GPU");
    check(cudaStreamSynchronize(aside_), "copy to the GPU");
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    const auto turn = take_turn();
    // A kernel's fault shows only now.
    constexpr std::string_view action = "finish a program and read its result";
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream_), action);
    check(cudaStreamSynchronize(stream_), action);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    const auto turn = take_turn();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copy on the GPU");
    check(cudaEventRecord(copied_, stream_), "order two copies");
  }

  Routine* routine(const Kernel& kernel) override {
    const auto turn = take_turn();
    return kernels_.add(kernel);
  }
  Routine* routine(const Product& product) override {
    const auto turn = take_turn();
    return products_.find_or(product, [&] { return make_routine(blas(), stream_, product); });
  }
  Routine* routine(const Convolution& convolution) override {
    const auto turn = take_turn();
    return convolutions_.find_or(convolution,
                                 [&] { return make_routine(DnnDevice{dnn()}, convolution); });
  }
  Routine* routine(const FusedAttention& attention) override {
    // For older ones the front end copies lengths from its stack, which a graph cannot replay.
    if (attention.gradient && attention.k.shape[2] % 128 != 0 && cudnnGetVersion() < 91600)
      return nullptr;
    const auto turn = take_turn();
    return attentions_.find_or(attention,
                               [&] { return make_routine(DnnDevice{dnn()}, attention); });
  }

  Replay record(std::span<const Task> tasks) override {
    const auto turn = take_turn();
    kernels_.load_for(tasks);
    return [this, graph = std::shared_ptr(capture(stream_, tasks))] {
      const auto turn = take_turn();
      check(cudaGraphLaunch(graph.get(), stream_), "launch a graph");
    };
  }

  AllReduce connect(const Ranks& ranks) override {
    ncclComm_t communicator = nccl(ranks);
    return [this, communicator](std::span<const std::span<float>> arrays) {
      constexpr std::string_view action = "sum over the processes with NCCL";
      const auto turn = take_turn();
      check(ncclGroupStart(), action);
      for (const std::span<float> array : arrays) {
        check(ncclAllReduce(array.data(), array.data(), array.size(), ncclFloat32, ncclSum,
                            communicator, stream_),
              action);
      }
      check(ncclGroupEnd(), action);
    };
  }

 private:
  Card(int device, const cudaDeviceProp& description)
      : device_(device),
        properties_{description.name, description.totalGlobalMem, description.multiProcessorCount},
        kernels_(device, stream_,
                 {fmt::format("sm_{}{}", description.major, description.minor),
                  default_cache_folder()}) {
    check(cudaEventCreateWithFlags(&copied_, cudaEventDisableTiming), "create an event");
  }

  /// Threads share the stream, and each has a current device of its own.
  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock lock(mutex_);
    check(cudaSetDevice(device_), "select the GPU");
    return lock;
  }

  // A library starts when it is first needed, which spares the programs that never call it.

  cublasLtHandle_t blas() {
    if (blas_ == nullptr) check(cublasLtCreate(&blas_), "start cuBLASLt");
    return blas_;
  }

  cudnnHandle_t dnn() {
    if (dnn_ != nullptr) return dnn_;
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "start cuDNN");
    check(cudnnSetStream(handle, stream_), "start cuDNN");
    return dnn_ = handle;
  }

  ncclComm_t nccl(const Ranks& ranks) {
    const auto turn = take_turn();
    if (nccl_ != nullptr) return nccl_;
    ncclUniqueId id{};
    // The others wait for the broadcast, so it comes before any failure.
    const ncclResult_t drawn = ranks.rank == 0 ? ncclGetUniqueId(&id) : ncclSuccess;
    ranks.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    check(drawn, "start NCCL");
    ncclComm_t communicator = nullptr;
    check(ncclCommInitRank(&communicator, ranks.count, id, ranks.rank),
          "connect the processes with NCCL, which needs a GPU for each");
    return nccl_ = communicator;
  }

  std::mutex mutex_;
  int device_;
  Properties properties_;
  cudaStream_t stream_ = new_stream(), aside_ = new_stream();
  cudaEvent_t copied_ = nullptr;
  cublasLtHandle_t blas_ = nullptr;
  cudnnHandle_t dnn_ = nullptr;
  ncclComm_t nccl_ = nullptr;
  Kernels kernels_;
  Known<Product> products_;
  Known<Convolution> convolutions_;
  Known<FusedAttention> attentions_;
};

}  // namespace
}  // namespace einloom::cuda

void einloom_open_cuda(einloom::ComputePrecision precision,
                       std::shared_ptr<einloom::Target>& target) {
  using namespace einloom::cuda;
  static Card* const card = new Card(choose_device());
  target = make_target(*card, precision);
}
