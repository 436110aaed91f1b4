#include "targets/cuda/target.h"

#include <fmt/ranges.h>

#include <list>

#include "base/dtype.h"
#include "targets/cuda/memory.h"
#include "targets/cuda/ordering.h"
#include "targets/cuda/planning.h"

namespace einloom::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const std::shared_ptr<Heap>& heap, std::shared_ptr<SharedArena> shared,
                 Launches launches, const Bindings& bindings)
      : launches_(std::move(launches)),
        arena_(place_temporaries(launches_)),
        dependencies_(find_dependencies(launches_, arena_)),
        shared_(std::move(shared)) {
    for (plan::BufferId id = 0; id < launches_.plan().buffers.size(); ++id)
      addresses_.push_back(fixed_address(id, heap, bindings));
    const std::scoped_lock lock(shared_->mutex);
    shared_->claim(arena_.bytes);
    try {
      record();
    } catch (...) {
      shared_->give_up(arena_.bytes);
      throw;
    }
  }

  ~CudaExecutable() override {
    const std::scoped_lock lock(shared_->mutex);
    shared_->give_up(arena_.bytes);
  }

  void run() override {
    const std::scoped_lock lock(shared_->mutex);
    if (!shared_->is_still(generation_)) record();
    if (replay_) replay_();
  }

  std::string describe() const override {
    plan::Plan plan = launches_.plan();
    plan.arena_bytes = arena_.bytes;
    std::string text = fmt::format("{}\nas one graph of {} launches:\n", plan::to_text(plan),
                                   launches_.all().size());
    for (int i = 0; i < launches_.all().size(); ++i) {
      const Launch& launch = launches_.all()[i];
      text += fmt::format("{:>4} {:<59} # step {}, after [{}]\n", i, launch.label, launch.step,
                          fmt::join(dependencies_[i], " "));
    }
    return text;
  }

 private:
  /// A graph holds addresses, so it is recorded again if the arena has moved.
  void record() {
    const std::vector<plan::Buffer>& buffers = launches_.plan().buffers;
    std::byte* const temporaries = shared_->data();
    std::vector<Task> tasks;
    for (const Launch& launch : launches_.all()) {
      Task task{.routine = launch.routine, .after = dependencies_[tasks.size()]};
      for (const auto& [id, offset, written] : launch.operands) {
        std::byte* const start = buffers[id].kind == plan::Buffer::Kind::temporary
                                     ? temporaries + arena_.offsets[id]
                                     : addresses_[id];
        task.operands.push_back(start + offset * size_of(buffers[id].dtype));
      }
      tasks.push_back(std::move(task));
    }
    if (!tasks.empty()) replay_ = launches_.gpu().record(tasks);
    generation_ = shared_->generation();
  }

  std::byte* fixed_address(plan::BufferId id, const std::shared_ptr<Heap>& heap,
                           const Bindings& bindings) {
    using Kind = plan::Buffer::Kind;
    const plan::Buffer& buffer = launches_.plan().buffers[id];
    switch (buffer.kind) {
      case Kind::input: return DeviceBuffer::data_of(*bindings.inputs[buffer.index]);
      case Kind::output: return DeviceBuffer::data_of(*bindings.outputs[buffer.index]);
      case Kind::constant:
        constants_.emplace_back(heap, Type{buffer.dtype, {buffer.elements}})
            .write(buffer.array->bytes());
        return DeviceBuffer::data_of(constants_.back());
      case Kind::temporary:
      case Kind::update:
      case Kind::literal:
      case Kind::counter: break;
    }
    return nullptr;
  }

  Launches launches_;
  Arena arena_;
  std::vector<std::vector<int>> dependencies_;
  std::shared_ptr<SharedArena> shared_;
  std::vector<std::byte*> addresses_;  // of the other buffers
  std::int64_t generation_ = 0;        // of the arena that `replay_` works in
  std::list<DeviceBuffer> constants_;
  Gpu::Replay replay_;
};

class CudaTarget final : public Target {
 public:
  CudaTarget(Gpu& gpu, ComputePrecision precision)
      : gpu_(gpu), heap_(new Heap{gpu}), arena_(new SharedArena(heap_)), precision_(precision) {}

  std::string name() const override { return "cuda"; }
  std::string description() const override { return gpu_.properties().name; }
  std::size_t memory() const override { return gpu_.properties().memory; }
  std::size_t peak_memory() const override { return heap_->peak; }
  std::size_t available_memory() const override {
    const std::scoped_lock lock(arena_->mutex);
    return gpu_.free_memory() + arena_->bytes();
  }
  std::size_t working_memory(const ir::Graph& graph) const override {
    return place_temporaries(launches_for(graph)).bytes;
  }
  bool is_asynchronous() const override { return true; }

  std::unique_ptr<Buffer> allocate(const Stored& stored) override {
    return std::make_unique<DeviceBuffer>(heap_, stored.type);
  }

  bool accepts(const ir::Graph& graph, const ir::Node& node) const override {
    return has_launches(graph, node, gpu_, precision_);
  }

  std::unique_ptr<Executable> build(const ir::Graph& graph, const Bindings& bindings) override {
    return std::make_unique<CudaExecutable>(heap_, arena_, launches_for(graph), bindings);
  }

  SumOverRanks connect(const Ranks& ranks) override {
    return [all_reduce = gpu_.connect(ranks),
            arrays = std::vector<std::span<float>>()](std::span<Buffer* const> buffers) mutable {
      arrays.clear();
      for (const Buffer* buffer : buffers) {
        if (buffer->bytes() == 0) continue;
        arrays.emplace_back(reinterpret_cast<float*>(DeviceBuffer::data_of(*buffer)),
                            buffer->bytes() / sizeof(float));
      }
      all_reduce(arrays);
    };
  }

 private:
  Launches launches_for(const ir::Graph& graph) const {
    return {plan_for(graph, precision_), gpu_, precision_};
  }

  Gpu& gpu_;
  std::shared_ptr<Heap> heap_;
  std::shared_ptr<SharedArena> arena_;
  ComputePrecision precision_;
};

}  // namespace

std::shared_ptr<Target> make_target(Gpu& gpu, ComputePrecision precision) {
  return std::make_shared<CudaTarget>(gpu, precision);
}

}  // namespace einloom::cuda
