// Where programs run.
#pragma once

#include <einloom/types.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace einloom {

/// How many digits the operands of matrix products, convolutions and attention keep. Weights,
/// sums and all other arithmetic stay f32.
enum class ComputePrecision {
  f32,   ///< All of them.
  tf32,  ///< 10 bits of the fraction.
  bf16,  ///< 7 bits. The results of these ops are rounded likewise.
  /// The device's fastest. On "cpu", 16-bit integers with f32's range. In ggml, f16 on a GPU and 8
  /// bits beside quantized weights; values beyond f16's range, as small gradients are, are lost.
  native,
};

/// Options of `Device::open`.
struct DeviceOptions {
  /// How many threads a device on the host uses. With 0, one for each available core.
  int threads = 0;
  /// Whether a ggml device refuses a program of which any part would fall back to the host.
  bool strict = false;
  /// "cuda" also takes tf32 and bf16. "cpu" and ggml's devices take native.
  ComputePrecision precision = ComputePrecision::f32;
};

/// A handle to a device. Copies share it.
class Device {
 public:
  /// Opens one of `names()`: "cpu" is the tuned path, and "reference" is slow and exact.
  /// Throws, with the reason, if there is no such device.
  static Device open(std::string_view name, const DeviceOptions& options = {});
  /// The devices of this build on this machine.
  static std::vector<std::string> names();
  /// Why `names()` lacks `name`. Empty if it does not.
  static std::string why_missing(std::string_view name);

  /// The name that opens it.
  std::string name() const;
  /// What it is, in a few words.
  std::string description() const;
  /// Its memory, in bytes.
  std::size_t memory() const;
  /// The most bytes that "cuda" has had allocated at once through this handle. 0 on other devices.
  std::size_t peak_memory() const;

  /// Records the next program or training step that runs on this device, with its call sites and
  /// groups, to a capture for `einloom check`. Throws unless this is a ggml device.
  void record_next(const std::string& path) const;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::Target> target) : target_(std::move(target)) {}

  std::shared_ptr<detail::Target> target_;
};

}  // namespace einloom
#pragma GCC visibility pop
