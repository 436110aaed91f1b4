// The processes that train together, and how they stay in step.
#pragma once

#include <einloom/results.h>

#include <functional>

#include "runtime/target.h"
#include "train/cluster/communicator.h"

namespace einloom {

/// Processes begin everything that they do together with a meeting of one fixed size. So one that
/// has failed, has left or makes another call gives all of them an error, and nobody waits for
/// good.
class Cluster {
 public:
  /// Why the processes meet.
  enum class Purpose : std::uint8_t { train, evaluate, read, compare, sum, stop, file, leave };

  /// What each brings to a meeting.
  struct Share {
    std::uint64_t check = 0;
    detail::Tally tally;
    std::size_t loss_sums = 0;  // how many it has to add up after the meeting
  };

  /// The processes that `mpirun` started, or else this one alone.
  static Cluster& of_job();
  static Cluster& alone();

  int rank() const { return communicator_ != nullptr ? communicator_->rank() : 0; }
  int size() const { return communicator_ != nullptr ? communicator_->size() : 1; }
  bool leads() const { return rank() == 0; }

  /// Runs `work` and returns what it gave in each process. If it threw in any, it throws in all.
  template <class Work>
  std::span<const Share> meet(Purpose purpose, const Work& work) {
    return meet_after(purpose, std::cref(work));  // a reference, which allocates nothing
  }
  /// Whether `answer` holds in any process.
  bool any(bool answer);
  /// Runs `work` in the leading process, and throws in all if it throws.
  void on_leader(const std::function<void()>& work);
  /// Has each process `read` the file that the leading one has at `path`.
  void read_leaders_file(const std::string& path,
                         const std::function<void(const std::string&)>& read);

  // These follow a meeting, which makes sure that all processes come to them.

  /// The way to sum buffers of `target`: its own, or else through the host.
  SumOverRanks connect(Target& target);
  void sum(std::span<float> values) { communicator_->sum(values); }
  /// Gives each process the leading one's contents.
  void copy_from_leader(Buffer& buffer);
  /// The arrays of all processes, in the order of their ranks. Each has none or one.
  std::vector<Array> gather(const std::vector<Array>& own);

 private:
  struct Envelope {
    Purpose purpose = Purpose::leave;
    bool failed = false;
    Share share;
  };

  explicit Cluster(Communicator* communicator);

  std::span<const Share> meet_after(Purpose purpose, const std::function<Share()>& work);
  void exchange(const Envelope& own);
  template <class Sequence>
  void broadcast_sized(Sequence& sequence, int from);
  void sum_through_host(std::span<Buffer* const> buffers);
  void leave();

  Communicator* communicator_;
  std::vector<Envelope> envelopes_;
  std::vector<Share> shares_;
  std::vector<float> staged_;
  std::optional<int> absent_;  // a process that has left
};

}  // namespace einloom
