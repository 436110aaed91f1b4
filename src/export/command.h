// Compiling the command of an export, and running it. A fault in ggml ends only that process.
#pragma once

#include <einloom/export.h>

#include <filesystem>

namespace einloom::exporting {

class ExportedCommand {
 public:
  /// Compiles the sources in `folder`. Throws with the compiler's words.
  ExportedCommand(std::filesystem::path folder, const std::string& name,
                  const ExportOptions& options);

  const std::filesystem::path& folder() const { return folder_; }
  /// Runs these steps. If that fails, gives how, and what it wrote.
  std::optional<std::string> run(const std::vector<std::string>& steps) const;

 private:
  std::filesystem::path folder_;
  std::vector<std::string> command_;
};

}  // namespace einloom::exporting
