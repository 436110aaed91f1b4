#include "targets/cpu/target.h"

#include "targets/cpu/vector_targets.h"

#include <dnnl_debug.h>
#include <hwy/targets.h>

#include <chrono>
#include <utility>

#include "base/error.h"
#include "plan/profile.h"
#include "runtime/host_memory.h"
#include "runtime/workspace.h"
#include "targets/cpu/buffer.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/kernels/onednn.h"
#include "targets/cpu/loops/loop.h"
#include "targets/cpu/threads.h"

namespace einloom::cpu {
namespace {

using ir::Op;
using Clock = std::chrono::steady_clock;
using Factory = KernelPtr (*)(const plan::Call&, const Environment&);

/// Null for the composites whose bodies fuse into loops that are as good as a kernel.
Factory factory_for(Op op) {
  switch (op) {
    case Op::matmul: return make_matmul;
    case Op::convolution:
    case Op::transposed_convolution:
    case Op::convolution_weight_gradient: return make_convolution;
    case Op::max_pool:
    case Op::max_pool_gradient:
    case Op::average_pool:
    case Op::average_pool_gradient: return make_pooling;
    case Op::attention:
    case Op::attention_gradient: return make_attention;
    case Op::expert_matmul:
    case Op::expert_weight_gradient: return make_experts;
    case Op::recurrence:
    case Op::recurrence_gradient: return make_recurrence;
    case Op::gather: return make_gather;
    case Op::scatter: return make_scatter;
    case Op::argsort: return make_argsort;
    case Op::random: return make_random;
    case Op::dequantize: return make_dequantize;
    default: return nullptr;
  }
}

KernelPtr make_kernel(const plan::Step& step, const Environment& environment) {
  if (const plan::Loop* loop = step.loop()) return std::make_unique<LoopKernel>(*loop, environment);
  const auto& call = std::get<plan::Call>(step.work);
  if (!call.encoding.empty() && call.op != Op::expert_matmul)
    return make_encoded(call, environment);
  ensure(factory_for(call.op) != nullptr, "the plan calls an op that has no kernel");
  try {
    return factory_for(call.op)(call, environment);
  } catch (const dnnl::error& error) {
    fail("{}: oneDNN has no {} with a result of {}: {}", to_text(*step.origins.front()),
         name_of(call.op), to_text(call.results[0].shape), dnnl_status2str(error.status));
  }
}

plan::Plan plan_for(const ir::Graph& graph) {
  return plan::make_plan(graph, {.encoded_operands = true, .epilogues = true});
}

/// What the executables of one device share.
struct Shared {
  int threads;
  Workspace arena, scratch;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const ir::Graph& graph, const Bindings& bindings, Shared& shared)
      : plan_(plan_for(graph)),
        profile_(plan_),
        arena_(shared.arena, plan_.arena_bytes, "the values that a step holds at once"),
        threads_(shared.threads) {
    std::vector<std::byte*> addresses;
    addresses.reserve(plan_.buffers.size());
    for (const plan::Buffer& buffer : plan_.buffers)
      addresses.push_back(address_of(buffer, bindings));

    make_kernels({plan_.buffers, addresses, threads_});
    std::size_t scratch_bytes = 0;
    for (const KernelPtr& kernel : kernels_) {
      if (kernel)
        scratch_bytes = std::max(scratch_bytes, kernel->shares() * kernel->scratch_bytes());
    }
    scratch_.emplace(shared.scratch, scratch_bytes, "the kernels' working memory");
  }

  void run() override {
    const auto arena_held = arena_.lock();
    const auto scratch_held = scratch_->lock();
    const ThreadLimit limit(threads_);
    std::byte* scratch = scratch_->data();
    const Share whole{.scratch = scratch};
    Clock::time_point start = Clock::now();
    // Reading the clock after each kernel would slow a run of microseconds, so few of those do.
    const bool is_timed = start >= next_timing_;
    if (is_timed) {
      next_timing_ = start + std::chrono::milliseconds(1);
      profile_.begin_run();
    }
    for (std::size_t step = 0; step < kernels_.size(); ++step) {
      if (!kernels_[step]) continue;
      Kernel& kernel = *kernels_[step];
      kernel.shares() == 1 ? kernel.run(whole) : run_in_parallel(kernel, scratch);
      kernel.finish(scratch);
      if (!is_timed) continue;
      const Clock::time_point end = Clock::now();
      const std::chrono::duration<double> spent = end - std::exchange(start, end);
      const double epilogue = kernel.epilogue_seconds();
      profile_.add(step, spent.count() - epilogue);
      if (epilogue > 0) profile_.add(step + 1, epilogue);
    }
  }

  std::string describe() const override { return profile_.to_text(plan_); }

 private:
  void make_kernels(Environment environment) {
    std::vector<plan::Step>& steps = plan_.steps;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      environment.wants_rows = i + 1 < steps.size() && steps[i + 1].is_epilogue;
      KernelPtr& kernel = kernels_.emplace_back(make_kernel(steps[i], environment));
      if (!environment.wants_rows) continue;
      const plan::View& result = std::get<plan::Call>(steps[i].work).results[0];
      auto loop = std::make_unique<LoopKernel>(*steps[++i].loop(), environment);
      steps[i].is_epilogue = kernel->rows() > 0 && kernel->shares() >= loop->shares();
      if (steps[i].is_epilogue) {
        kernel = with_epilogue(std::move(kernel), std::move(loop), environment.address(result));
        kernels_.emplace_back();
      } else {
        kernels_.push_back(std::move(loop));
      }
    }
  }

  std::byte* address_of(const plan::Buffer& buffer, const Bindings& bindings) const {
    using Kind = plan::Buffer::Kind;
    switch (buffer.kind) {
      case Kind::input: return HostBuffer::data_of(*bindings.inputs[buffer.index]);
      case Kind::output: return HostBuffer::data_of(*bindings.outputs[buffer.index]);
      case Kind::temporary: return arena_.data() + buffer.arena_offset;
      case Kind::constant: return const_cast<std::byte*>(buffer.array->bytes().data());
      case Kind::update:
      case Kind::literal:
      case Kind::counter: break;
    }
    return nullptr;
  }

  // The whole team takes part even for fewer shares: resizing it costs more than idle threads do.
  static void run_in_parallel(Kernel& kernel, std::byte* scratch) {
    const int shares = kernel.shares();
#pragma omp parallel
    for (int share = omp_get_thread_num(); share < shares; share += omp_get_num_threads()) {
      kernel.run({share, shares, scratch + share * kernel.scratch_bytes()});
    }
  }

  plan::Plan plan_;
  plan::Profile profile_;
  Clock::time_point next_timing_;
  Workspace::Lease arena_;
  std::optional<Workspace::Lease> scratch_;
  int threads_;
  std::vector<KernelPtr> kernels_;  // for each step; an epilogue has none of its own
};

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(int threads) : shared_{threads > 0 ? threads : omp_get_max_threads()} {}

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
    const std::int64_t best = usable & -usable;  // Highway gives better targets lower bits
    return fmt::format("oneDNN and fused {} loops, {} thread{}",
                       best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best), shared_.threads,
                       shared_.threads == 1 ? "" : "s");
  }
  std::size_t memory() const override { return host_memory_size(); }
  std::size_t available_memory() const override {
    return available_host_memory() + shared_.arena.size();
  }
  std::size_t working_memory(const ir::Graph& graph) const override {
    return plan_for(graph).arena_bytes;
  }

  std::unique_ptr<Buffer> allocate(const Stored& stored) override {
    return std::make_unique<CpuBuffer>(stored.type, shared_.threads);
  }
  std::unique_ptr<Buffer> borrow(const Stored& stored, std::span<std::byte> memory) override {
    return HostBuffer::borrow(stored.type, memory);
  }

  bool accepts(const ir::Graph& /*graph*/, const ir::Node& node) const override {
    return factory_for(node.op) != nullptr;
  }

  std::unique_ptr<Executable> build(const ir::Graph& graph, const Bindings& bindings) override {
    return std::make_unique<CpuExecutable>(graph, bindings, shared_);
  }

 private:
  Shared shared_;
};

}  // namespace

std::shared_ptr<Target> make_target(int threads) { return std::make_shared<CpuTarget>(threads); }

}  // namespace einloom::cpu
