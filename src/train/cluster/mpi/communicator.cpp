#include "train/cluster/communicator.h"

#include <einloom/error.h>
#include <mpi.h>

#include <algorithm>

namespace einloom {
namespace {

/// MPI counts in `int`.
template <class T, class Transfer>
void in_pieces(std::span<T> all, Transfer transfer) {
  constexpr std::size_t most = std::size_t{1} << 28;
  for (std::size_t at = 0; at < all.size(); at += most) {
    transfer(all.data() + at, static_cast<int>(std::min(most, all.size() - at)));
  }
}

/// A failed call, as after the loss of a process, ends the whole job, so no result needs a check.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator() {
    int started = 0;
    MPI_Initialized(&started);
    owns_mpi_ = started == 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level_);
    MPI_Query_thread(&thread_level_);
    check_thread();
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);  // apart from the program's own messages
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    check_thread();
    const int count = static_cast<int>(own.size());
    MPI_Allgather(own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, world_);
  }

  void broadcast(std::span<std::byte> bytes, int from) override {
    check_thread();
    in_pieces(bytes, [&](std::byte* piece, int count) {
      MPI_Bcast(piece, count, MPI_BYTE, from, world_);
    });
  }

  void sum(std::span<float> values) override {
    check_thread();
    in_pieces(values, [&](float* piece, int count) {
      MPI_Allreduce(MPI_IN_PLACE, piece, count, MPI_FLOAT, MPI_SUM, world_);
    });
  }

  bool owns_mpi() const override { return owns_mpi_; }
  void finalize() override { MPI_Finalize(); }

 private:
  /// MPI may grant less than it was asked for, and a program that starts it may ask for less.
  void check_thread() const {
    int is_main = 1;
    if (thread_level_ < MPI_THREAD_SERIALIZED) MPI_Is_thread_main(&is_main);
    if (is_main != 0) return;
    throw Error(
        "this MPI allows calls only from the thread that started it. Train in that thread, or "
        "start MPI with MPI_Init_thread and MPI_THREAD_SERIALIZED");
  }

  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
  int thread_level_ = MPI_THREAD_SINGLE;
  bool owns_mpi_ = false;
};

}  // namespace
}  // namespace einloom

einloom::Communicator* einloom_open_communicator() { return new einloom::MpiCommunicator; }
