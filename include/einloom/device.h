// Where programs run.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace einloom {

namespace detail {
class Target;
struct Access;
}  // namespace detail

/// Options of `Device::open`.
struct DeviceOptions {
  /// How many threads a device on the host uses. With 0, one for each available core.
  int threads = 0;
  /// Whether a ggml device refuses a program of which any part would fall back to the host.
  bool strict = false;
};

/// A handle to a device. Copies share it.
class Device {
 public:
  /// Opens one of `names()`: "cpu" is the tuned path, and "reference" is slow and exact.
  /// Throws, with the reason, if there is no such device.
  static Device open(std::string_view name, const DeviceOptions& options = {});
  /// The devices of this build on this machine.
  static std::vector<std::string> names();

  /// The name that opens it.
  std::string name() const;
  /// What it is, in a few words.
  std::string description() const;
  /// Its memory, in bytes.
  std::size_t memory() const;

  /// Records the next program or training step that runs on this device, with its call sites and
  /// groups, to a capture for `einloom check`. Throws unless this is a ggml device.
  void record_next(const std::string& path) const;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::Target> target) : target_(std::move(target)) {}

  std::shared_ptr<detail::Target> target_;
};

}  // namespace einloom
