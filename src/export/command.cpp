#include "export/command.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ggml.h>
#include <sys/wait.h>

#include <cstring>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/process.h"

namespace einloom::exporting {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> failure_of(const std::vector<std::string>& command,
                                      const fs::path& log) {
  constexpr std::size_t most_shown = 2000;
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (output < 0) fail("{}: {}", log.string(), std::strerror(errno));
  const Spawned child = spawn(command, {.streams = {std::nullopt, output, output}});
  close(output);
  if (child.error != 0) return fmt::format("{}: {}", command[0], std::strerror(child.error));
  int status = 0;
  while (waitpid(child.process, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return {};
  std::string said(most_shown, 0);
  std::ifstream stream(log);
  said.resize(stream.read(said.data(), most_shown).gcount());
  return WIFSIGNALED(status) ? fmt::format("{}\n{}", strsignal(WTERMSIG(status)), said) : said;
}

/// The folder with libggml.
fs::path ggml_libraries(const std::string& prefix) {
  if (prefix.empty()) {
    Dl_info own{};
    dladdr(ggml_version(), &own);
    return fs::absolute(own.dli_fname).parent_path();
  }
  for (const char* name : {"lib", "lib64"}) {
    if (fs::exists(fs::path(prefix) / name / "libggml.so")) return fs::absolute(prefix) / name;
  }
  fail("export_model: {} is no install of ggml: it has no lib/libggml.so", prefix);
}

}  // namespace

ExportedCommand::ExportedCommand(fs::path folder, const std::string& name,
                                 const ExportOptions& options)
    : folder_(std::move(folder)) {
  const fs::path libraries = ggml_libraries(options.ggml), prefix = libraries.parent_path();
  const std::string stem = folder_ / name;
  const char* chosen = std::getenv("CC");
  std::istringstream words(chosen != nullptr ? chosen : "");
  std::vector<std::string> compile(std::istream_iterator<std::string>(words), {});
  if (compile.empty()) compile.emplace_back("cc");
  // An installed libggml has no run path to its backends, and inherits only the old kind.
  compile.insert(
      compile.end(),
      {"-std=c11", "-I", prefix / "include", stem + ".c", stem + "-run.c", "-o", stem + "-run",
       "-L", libraries, "-Xlinker", "-rpath", "-Xlinker", libraries,
       "-Wl,--disable-new-dtags,--allow-shlib-undefined", "-lggml", "-lggml-base", "-lm"});
  if (const auto failure = failure_of(compile, folder_ / "log")) {
    fail(
        "export_model: the C could not be compiled, so it could not be checked. That takes a "
        "compiler, "
        "$CC or cc, and the headers of ggml, in {} or where ExportOptions::ggml says.\n{}",
        (prefix / "include").string(), *failure);
  }
  command_ = {stem + "-run", "--model",      stem + ".gguf", "--device", options.device,
              "--backends",  prefix / "bin", "--backends",   libraries};
}

std::optional<std::string> ExportedCommand::run(const std::vector<std::string>& steps) const {
  std::vector<std::string> command = command_;
  command.insert(command.end(), steps.begin(), steps.end());
  return failure_of(command, folder_ / "log");
}

}  // namespace einloom::exporting
