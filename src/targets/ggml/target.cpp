#include "targets/ggml/target.h"

#include "capture/local_capture.h"
#include "runtime/ggml_borrower.h"
#include "runtime/host_memory.h"
#include "runtime/residence.h"
#include "targets/ggml/buffer.h"
#include "targets/ggml/executable.h"
#include "targets/ggml/lowering/layers.h"

namespace einloom::ggml_target {
namespace {

std::string name_of(ggml_backend_dev_t device) {
  return std::string(name_prefix) + ggml_backend_dev_name(device);
}

std::size_t free_memory(ggml_backend_dev_t device) {
  std::size_t free = 0;
  std::size_t total = 0;
  ggml_backend_dev_memory(device, &free, &total);
  return total == 0 || Dialect(device).is_cpu() ? available_host_memory() : free;
}

class GgmlTarget final : public Target, public GgmlBorrower {
 public:
  GgmlTarget(ggml_backend_dev_t device, const DeviceOptions& options)
      : backends_(std::make_shared<Backends>(device, options.threads)),
        residence_(std::make_shared<Residence>(std::bind_front(free_memory, device))),
        options_(options) {}

  std::string name() const override { return name_of(backends_->device()); }

  std::string description() const override {
    const std::string text = ggml_backend_dev_description(backends_->device());
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

  std::size_t memory() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(backends_->device(), &free, &total);
    return total;
  }

  std::size_t available_memory() const override {
    return free_memory(backends_->device()) + residence_->held();
  }

  std::unique_ptr<Buffer> borrow(const Stored& stored, std::span<std::byte> memory) override {
    return DeviceBuffer::borrow(backends_->device(), stored, memory);
  }

  std::unique_ptr<Buffer> borrow_tensor(const Stored& stored, const ggml_tensor& tensor) override {
    return DeviceBuffer::borrow(backends_->device(), stored, tensor);
  }

  std::unique_ptr<Buffer> allocate(const Stored& stored) override {
    return std::make_unique<DeviceBuffer>(backends_->device(), stored);
  }

  bool accepts(const ir::Graph& graph, const ir::Node& node) const override {
    return has_kernel(graph, node);
  }

  std::unique_ptr<Executable> build(const ir::Graph& graph, const Bindings& bindings) override {
    // Each scheduler has memory of its own, which counts once there is much of it.
    constexpr std::size_t much = 64 << 20;
    const std::size_t bytes = working_memory(graph);
    if (bytes < much) return make_executable(graph, bindings, backends_, options_);
    return residence_->admit(
        bytes, std::bind_front(make_executable, graph, bindings, backends_, options_));
  }

  void record_next(const std::string& path) override {
    capture::LocalCapture::require_writable(path);
    const auto lock = backends_->reserve();
    backends_->capture_path = path;
  }

 private:
  std::shared_ptr<Backends> backends_;
  std::shared_ptr<Residence> residence_;
  DeviceOptions options_;
};

}  // namespace

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (ggml_backend_dev_t device : usable_devices()) names.push_back(name_of(device));
  return names;
}

std::shared_ptr<Target> make_target(std::string_view name, const DeviceOptions& options) {
  for (ggml_backend_dev_t device : usable_devices()) {
    if (name == name_of(device)) return std::make_shared<GgmlTarget>(device, options);
  }
  return nullptr;
}

}  // namespace einloom::ggml_target
