// Compiling kernels with NVRTC, which needs neither a GPU nor a driver.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace einloom::cuda {

/// $EINLOOM_CUDA_CACHE, or else einloom/cuda in the user's cache. Empty if there is none.
std::string default_cache_folder();

class Compiler {
 public:
  /// `architecture` is "sm_90" for machine code, or "compute_90" for PTX. An empty `cache_folder`
  /// turns the cache off. One that cannot be written, or is damaged, only costs time.
  Compiler(const std::string& architecture, std::string cache_folder);

  /// The image of each source, made on all cores. A source may include the headers of kernels/.
  std::vector<std::string> compile(std::span<const std::string> sources) const;

 private:
  std::string cached_image(const std::string& source) const;
  std::string fresh_image(const std::string& source) const;

  bool makes_ptx_;
  std::vector<std::string> options_;
  std::string cache_folder_;
  std::string context_;  // all besides the source that an image depends on
};

}  // namespace einloom::cuda
