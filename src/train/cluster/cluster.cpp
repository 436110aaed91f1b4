#include "train/cluster/cluster.h"

#include <einloom/cluster.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/module.h"
#include "storage/mapped_file.h"

namespace einloom {
namespace {

/// Small tensors travel together, until they have this many values. Such a bucket stays in the
/// cache between its copies and its sum.
constexpr std::size_t bucket_values = std::size_t{1} << 16;

Communicator* open_communicator() {
  // Open MPI's launcher sets the first, MPICH's the second, and Slurm's `srun` one of the last two.
  constexpr std::array launched = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"};
  if (std::ranges::none_of(launched, std::getenv)) return nullptr;
  void* entry = nullptr;
  try {
    entry = find_in_module("libeinloom-mpi.so", "einloom_open_communicator");
  } catch (const Error& error) {
    fail(
        "an MPI launcher started this program, but einloom was built without MPI or cannot load "
        "it: {}. Start it without the launcher, or install einloom from its conda package or from "
        "source, which have MPI",
        error.what());
  }
  return reinterpret_cast<decltype(&einloom_open_communicator)>(entry)();
}

std::string_view name_of(Cluster::Purpose purpose) {
  switch (purpose) {
    case Cluster::Purpose::train: return "trains on a batch";
    case Cluster::Purpose::evaluate: return "evaluates a batch";
    case Cluster::Purpose::read: return "reads examples";
    case Cluster::Purpose::compare: return "starts to train";
    case Cluster::Purpose::sum: return "sums gradients";
    case Cluster::Purpose::stop: return "runs fit";
    case Cluster::Purpose::file: return "saves or loads";
    case Cluster::Purpose::leave: break;
  }
  return "ends";
}

/// A file in memory, for readers that take a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::span<const std::byte> bytes)
      : file_(fdopen(memfd_create("checkpoint", MFD_CLOEXEC), "w"), &std::fclose) {
    if (!file_ || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
        std::fflush(file_.get()) != 0) {
      fail("a copy of the checkpoint cannot be kept in memory: {}", std::strerror(errno));
    }
  }
  std::string path() const { return fmt::format("/proc/self/fd/{}", fileno(file_.get())); }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace

int process_rank() { return Cluster::of_job().rank(); }
int process_count() { return Cluster::of_job().size(); }

Cluster::Cluster(Communicator* communicator)
    : communicator_(communicator), envelopes_(size()), shares_(size()) {}

Cluster& Cluster::of_job() {
  static Cluster& job = []() -> Cluster& {
    Communicator* communicator = open_communicator();
    if (communicator == nullptr) return alone();
    static Cluster launched(communicator);
    if (communicator->owns_mpi()) std::atexit([] { launched.leave(); });
    return launched;
  }();
  return job;
}

Cluster& Cluster::alone() {
  static Cluster single(nullptr);
  return single;
}

void Cluster::leave() {
  if (!absent_) exchange({.purpose = Purpose::leave});
  communicator_->finalize();
}

void Cluster::exchange(const Envelope& own) {
  communicator_->all_gather(std::as_bytes(std::span(&own, 1)),
                            std::as_writable_bytes(std::span(envelopes_)));
  const auto leaving = std::ranges::find(envelopes_, Purpose::leave, &Envelope::purpose);
  if (leaving != envelopes_.end()) absent_ = static_cast<int>(leaving - envelopes_.begin());
}

template <class Sequence>
void Cluster::broadcast_sized(Sequence& sequence, int from) {
  std::size_t length = sequence.size();
  communicator_->broadcast(std::as_writable_bytes(std::span(&length, 1)), from);
  sequence.resize(length);
  communicator_->broadcast(std::as_writable_bytes(std::span(sequence)), from);
}

std::span<const Cluster::Share> Cluster::meet_after(Purpose purpose,
                                                    const std::function<Share()>& work) {
  Envelope own{.purpose = purpose};
  std::string message;
  std::exception_ptr failure;
  try {
    own.share = work();
  } catch (const std::exception& error) {
    own.failed = true;
    message = error.what();
    failure = std::current_exception();
  }
  if (!absent_) exchange(own);
  if (absent_) fail("process {} of {} has ended, so the others cannot go on", *absent_, size());

  for (int other = 0; other < size(); ++other) {
    if (envelopes_[other].purpose == envelopes_[0].purpose) continue;
    fail("process 0 {} while process {} {}. All processes must make the same calls of a Trainer",
         name_of(envelopes_[0].purpose), other, name_of(envelopes_[other].purpose));
  }
  if (const auto failed = std::ranges::find(envelopes_, true, &Envelope::failed);
      failed != envelopes_.end()) {
    const int culprit = static_cast<int>(failed - envelopes_.begin());
    broadcast_sized(message, culprit);
    if (culprit == rank()) std::rethrow_exception(failure);
    fail("{} (in process {})", message, culprit);
  }
  std::ranges::transform(envelopes_, shares_.begin(), &Envelope::share);
  return shares_;
}

bool Cluster::any(bool answer) {
  if (size() == 1) return answer;
  const auto shares = meet(Purpose::stop, [&] { return Share{.check = answer ? 1U : 0U}; });
  return std::ranges::any_of(shares, &Share::check);
}

void Cluster::on_leader(const std::function<void()>& work) {
  if (size() == 1) return work();
  meet(Purpose::file, [&] {
    if (leads()) work();
    return Share{};
  });
}

void Cluster::read_leaders_file(const std::string& path,
                                const std::function<void(const std::string&)>& read) {
  if (size() == 1) return read(path);
  std::vector<std::byte> bytes;
  on_leader([&] {
    read(path);  // first, so that a bad file changes nothing anywhere and is named by its path
    const MappedFile file(path);
    bytes.assign(file.bytes().begin(), file.bytes().end());
  });
  broadcast_sized(bytes, 0);
  meet(Purpose::file, [&] {
    if (!leads()) read(MemoryFile(bytes).path());
    return Share{};
  });
}

SumOverRanks Cluster::connect(Target& target) {
  const auto broadcast = [this](std::span<std::byte> bytes) { communicator_->broadcast(bytes, 0); };
  const SumOverRanks own = target.connect({rank(), size(), broadcast});
  return own ? own : std::bind_front(&Cluster::sum_through_host, this);
}

void Cluster::sum_through_host(std::span<Buffer* const> buffers) {
  while (!buffers.empty()) {
    std::size_t count = 0, values = 0;
    while (count < buffers.size() && values < bucket_values) {
      values += buffers[count++]->bytes() / sizeof(float);
    }
    if (staged_.size() < values) staged_.resize(values);
    const std::span bucket = std::span(staged_).first(values);
    const auto transfer = [&](auto member) {
      std::span rest = std::as_writable_bytes(bucket);
      for (Buffer* buffer : buffers.first(count)) {
        std::invoke(member, buffer, rest.first(buffer->bytes()));
        rest = rest.subspan(buffer->bytes());
      }
    };
    transfer(&Buffer::read);
    communicator_->sum(bucket);
    transfer(&Buffer::write);
    buffers = buffers.subspan(count);
  }
}

void Cluster::copy_from_leader(Buffer& buffer) {
  staged_.resize(std::max(staged_.size(), buffer.bytes() / sizeof(float) + 1));
  const std::span bytes = std::as_writable_bytes(std::span(staged_)).first(buffer.bytes());
  if (leads()) buffer.read(bytes);
  communicator_->broadcast(bytes, 0);
  if (!leads()) buffer.write(bytes);
}

std::vector<Array> Cluster::gather(const std::vector<Array>& own) {
  std::vector<Array> all;
  for (int from = 0; from < size(); ++from) {
    const bool sends = from == rank() && !own.empty();
    Shape header;  // the shape and then the type, or nothing
    if (sends) {
      header = own[0].shape();
      header.push_back(static_cast<std::int64_t>(own[0].dtype()));
    }
    broadcast_sized(header, from);
    if (header.empty()) continue;
    const auto dtype = static_cast<DType>(header.back());
    header.pop_back();
    all.push_back(sends ? own[0] : Array(dtype, header));
    communicator_->broadcast(all.back().bytes(), from);
  }
  return all;
}

}  // namespace einloom
