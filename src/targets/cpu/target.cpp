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
#include "targets/cpu/crew.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/kernels/onednn.h"
#include "targets/cpu/loops/loop.h"
#include "targets/cpu/products/int16_panel.h"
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

/// An optimizer's moments fade wherever a weight has no gradient, and would stay subnormal.
std::unique_ptr<LoopKernel> make_loop(const plan::Step& step, const Environment& environment) {
  const auto is_optimizer = [](const OriginPtr& origin) {
    return origin && origin->call == "optimizer";
  };
  const auto is_kept = [&](plan::BufferId id) {
    return environment.buffers[id].kind == plan::Buffer::Kind::input;
  };
  const bool updates = std::ranges::any_of(step.origins, is_optimizer) &&
                       std::ranges::any_of(step.writes(), is_kept);
  return std::make_unique<LoopKernel>(*step.loop(), environment, /*flushes_subnormals=*/updates);
}

KernelPtr make_kernel(const plan::Step& step, const Environment& environment) {
  if (step.loop() != nullptr) return make_loop(step, environment);
  const auto& call = std::get<plan::Call>(step.work);
  if (!call.encoding.empty() && call.op == Op::gather)
    return make_encoded_gather(call, environment);
  ensure(factory_for(call.op) != nullptr, "the plan calls an op that has no kernel");
  try {
    return factory_for(call.op)(call, environment);
  } catch (const dnnl::error& error) {
    fail("{}: oneDNN has no {} with a result of {}: {}", to_text(*step.origins.front()),
         name_of(call.op), to_text(call.results[0].shape), dnnl_status2str(error.status));
  }
}

plan::Plan plan_for(const ir::Graph& graph) {
  return plan::make_plan(graph,
                         {.encoded_operands = true, .epilogues = true, .joins_low_rank = true});
}

/// What the executables of one device share.
struct Shared {
  int threads;
  bool may_round;
  Workspace arena, scratch;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const ir::Graph& graph, const Bindings& bindings, Shared& shared)
      : plan_(plan_for(graph)),
        profile_(plan_),
        arena_(shared.arena, plan_.arena_bytes, "the values that a step holds at once"),
        threads_(shared.threads),
        crew_(threads_) {
    std::vector<std::byte*> addresses;
    addresses.reserve(plan_.buffers.size());
    for (const plan::Buffer& buffer : plan_.buffers)
      addresses.push_back(address_of(buffer, bindings));

    make_kernels({.buffers = plan_.buffers,
                  .addresses = addresses,
                  .threads = threads_,
                  .may_round = shared.may_round});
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
    std::size_t step = 0;
    const auto run_step = [&] {
      Kernel& kernel = *kernels_[step];
      kernel.shares() == 1 ? kernel.run(whole) : crew_.run(kernel, scratch);
      kernel.finish(scratch);
      if (!is_timed) return;
      const Clock::time_point end = Clock::now();
      const std::chrono::duration<double> spent = end - std::exchange(start, end);
      const double epilogue = kernel.epilogue_seconds();
      profile_.add(step, spent.count() - epilogue);
      if (epilogue > 0) profile_.add(step + 1, epilogue);
    };
    const auto run_while = [&](auto suits) {
      for (; step < kernels_.size() && (!kernels_[step] || suits(*kernels_[step])); ++step) {
        if (kernels_[step]) run_step();
      }
    };
    const auto run_with_crew = [&] {
      run_while([](const Kernel& kernel) { return !kernel.has_own_threads(); });
    };
    while (step < kernels_.size()) {
      run_while([](const Kernel& kernel) { return kernel.shares() == 1; });
      if (step < kernels_.size()) crew_.assemble(std::ref(run_with_crew));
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
      auto loop = make_loop(steps[++i], environment);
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

  plan::Plan plan_;
  plan::Profile profile_;
  Clock::time_point next_timing_;
  Workspace::Lease arena_;
  std::optional<Workspace::Lease> scratch_;
  int threads_;
  Crew crew_;
  std::vector<KernelPtr> kernels_;  // for each step; an epilogue has none of its own
};

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const DeviceOptions& options)
      : shared_{options.threads > 0 ? options.threads : omp_get_max_threads(),
                options.precision == ComputePrecision::native && int16_kernels() != nullptr} {}

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
    const std::int64_t best = usable & -usable;  // Highway gives better targets lower bits
    return fmt::format("oneDNN and fused {} loops, {}{} thread{}",
                       best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best),
                       shared_.may_round ? "products in 16-bit integers, " : "", shared_.threads,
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

std::shared_ptr<Target> make_target(const DeviceOptions& options) {
  return std::make_shared<CpuTarget>(options);
}

}  // namespace einloom::cpu
