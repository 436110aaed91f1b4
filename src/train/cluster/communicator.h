// What data-parallel training needs of MPI. libeinloom-mpi.so implements it.
#pragma once

#include <cstddef>
#include <span>

namespace einloom {

/// Every process makes the same calls in the same order, with the same sizes.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// `all` receives each process's `own`, in the order of their ranks.
  virtual void all_gather(std::span<const std::byte> own, std::span<std::byte> all) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int from) = 0;
  /// Replaces each value by its sum over the processes.
  virtual void sum(std::span<float> values) = 0;

  /// Whether the program leaves starting and ending MPI to us.
  virtual bool owns_mpi() const = 0;
  virtual void finalize() = 0;
};

}  // namespace einloom

/// The module's entry. The communicator lives as long as the process.
extern "C" einloom::Communicator* einloom_open_communicator();
