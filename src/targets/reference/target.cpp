#include "targets/reference/target.h"

#include "base/array.h"
#include "runtime/host_memory.h"
#include "targets/reference/evaluate.h"

namespace einloom::reference {
namespace {

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(ir::Graph graph, Bindings bindings)
      : graph_(std::move(graph)),
        inputs_(std::move(bindings.inputs)),
        roots_(std::move(bindings.outputs)) {
    for (const ir::Update& update : graph_.updates) roots_.push_back(inputs_[update.input]);
  }

  void run() override {
    std::vector<Values> inputs;
    inputs.reserve(inputs_.size());
    for (const Buffer* input : inputs_) inputs.push_back(input->to_array().values());
    const std::vector<Values> results = evaluate(graph_, inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Type& type = roots_[i]->type();
      roots_[i]->write(rounded_array(type.dtype, type.shape, results[i]).bytes());
    }
  }

  std::string describe() const override { return "each node in order, in float64\n"; }

 private:
  ir::Graph graph_;
  std::vector<Buffer*> inputs_, roots_;
};

class ReferenceTarget final : public Target {
 public:
  std::string name() const override { return "reference"; }
  std::string description() const override { return "plain float64 loops, for checking"; }
  std::size_t memory() const override { return host_memory_size(); }
  std::size_t available_memory() const override { return available_host_memory(); }

  std::unique_ptr<Buffer> allocate(const Stored& stored) override {
    return std::make_unique<HostBuffer>(stored.type);
  }
  std::unique_ptr<Buffer> borrow(const Stored& stored, std::span<std::byte> memory) override {
    return HostBuffer::borrow(stored.type, memory);
  }

  bool accepts(const ir::Graph& /*graph*/, const ir::Node& /*node*/) const override {
    return false;
  }

  std::unique_ptr<Executable> build(const ir::Graph& graph, const Bindings& bindings) override {
    return std::make_unique<ReferenceExecutable>(graph, bindings);
  }
};

}  // namespace

std::shared_ptr<Target> make_target() { return std::make_shared<ReferenceTarget>(); }

}  // namespace einloom::reference
