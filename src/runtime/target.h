// What a device implements.
#pragma once

#include <einloom/device.h>
#include <einloom/error.h>

#include <span>

#include "ops/builder.h"
#include "storage/mapped_file.h"

namespace einloom {

/// A dense row-major tensor in a device's memory. It stays in place for as long as it lives.
class Buffer {
 public:
  explicit Buffer(Type type) : type_(std::move(type)), bytes_(type_.bytes()) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  const Type& type() const { return type_; }
  std::size_t bytes() const { return bytes_; }

  /// Both transfer the whole tensor, and allocate nothing.
  virtual void write(std::span<const std::byte> from) = 0;
  virtual void read(std::span<std::byte> to) const = 0;
  /// A hint of what the next `write` will bring, which a device may fetch while it computes.
  virtual void expect(std::span<const std::byte> /*next*/) {}

  /// The contents, if the host can read them where they are. Else empty.
  virtual std::span<const std::byte> in_host_memory() const { return {}; }

  /// Says that its memory is the pages of `file`, which it keeps mapped.
  void set_lender(std::shared_ptr<const MappedFile> file, std::span<const std::byte> pages) {
    lender_ = std::move(file);
    lent_ = pages;
  }
  /// Whether its memory is still a file's.
  bool is_lent() const { return !lent_.empty(); }
  /// That file, or null.
  const MappedFile* lender() const { return is_lent() ? lender_.get() : nullptr; }
  /// Call it before writing to a weight, or compiling a graph that updates it.
  void claim() {
    if (is_lent()) lender_->detach(lent_);
    lent_ = {};
  }

  Array to_array() const {
    Array array(type_.dtype, type_.shape);
    read(array.bytes());
    return array;
  }

 private:
  Type type_;
  std::size_t bytes_;
  std::shared_ptr<const MappedFile> lender_;
  std::span<const std::byte> lent_;
};

/// The buffers of `Graph::inputs` and `Graph::outputs`, in order. All are distinct, come from the
/// target's `allocate` or `borrow`, and outlive the executable.
struct Bindings {
  std::vector<Buffer*> inputs;
  std::vector<Buffer*> outputs;
};

class Executable {
 public:
  virtual ~Executable() = default;

  /// Fills the outputs, then leaves each update in its input's buffer.
  virtual void run() = 0;
  /// What the device runs, as text.
  virtual std::string describe() const = 0;
};

/// The processes that train together.
struct Ranks {
  int rank = 0;
  int count = 1;
  /// Gives every process the bytes of rank 0.
  std::function<void(std::span<std::byte>)> broadcast;
};

/// Leaves in each f32 buffer its sum over all processes, which must all make the same call.
using SumOverRanks = std::function<void(std::span<Buffer* const>)>;

namespace detail {

class Target {
 public:
  virtual ~Target() = default;

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual std::size_t memory() const = 0;
  virtual std::size_t peak_memory() const { return 0; }
  /// Whether `Executable::run` returns before the work is done, so that `Buffer::expect` pays.
  virtual bool is_asynchronous() const { return false; }
  /// How much of that is free now, with the working memory that the next executable could reuse.
  virtual std::size_t available_memory() const { return memory(); }
  /// The bytes of temporaries that `build` would allocate for `graph`. By default an estimate: the
  /// most that are alive at once in the graph's order.
  virtual std::size_t working_memory(const ir::Graph& graph) const;

  /// A buffer with unspecified contents. Throws an `Error` with the size if memory runs out.
  virtual std::unique_ptr<Buffer> allocate(const Stored& stored) = 0;
  /// A buffer that is `memory` itself, which has the size of `stored` and which the caller keeps
  /// alive. Null if the device cannot compute in the host's memory, or not at that alignment.
  virtual std::unique_ptr<Buffer> borrow(const Stored& /*stored*/,
                                         std::span<std::byte> /*memory*/) {
    return nullptr;
  }

  /// Whether to keep a composite rather than replace it by its body.
  virtual bool accepts(const ir::Graph& graph, const ir::Node& node) const = 0;
  /// `graph` is simplified, and holds only composites that `accepts` took.
  virtual std::unique_ptr<Executable> build(const ir::Graph& graph, const Bindings& bindings) = 0;

  /// The device's own way to sum buffers over processes, which all call this together. Without
  /// one, the sums go through the host.
  virtual SumOverRanks connect(const Ranks& /*ranks*/) { return {}; }

  virtual void record_next(const std::string& path) {
    throw Error(path + ": a capture holds ggml graphs, and " + name() +
                " runs none. Open a device such as ggml:CPU");
  }
};

}  // namespace detail

using detail::Target;

}  // namespace einloom
