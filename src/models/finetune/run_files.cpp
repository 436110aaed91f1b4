#include "models/finetune/run_files.h"

#include <einloom/files.h>

#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "storage/atomic_file.h"
#include "storage/mapped_file.h"
#include "storage/output.h"
#include "train/step_log.h"

namespace einloom::models {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view separator = " = ";

constexpr OutputKind notes_output{"a part of a checkpoint", [](std::string_view file) {
                                    return file.find("\n--model = a file with") != file.npos;
                                  }};

std::string stem_of(const std::string& output) {
  return output.ends_with(".gguf") ? output.substr(0, output.rfind('.')) : output;
}

}  // namespace

RunFiles::RunFiles(const std::string& output)
    : output(output),
      log(stem_of(output) + ".loss.csv"),
      curve(stem_of(output) + ".loss.svg"),
      checkpoint(stem_of(output) + ".checkpoint"),
      state(checkpoint + "/state.gguf"),
      notes(checkpoint + "/run.txt") {}

void RunFiles::check(const std::vector<std::string>& inputs) const {
  std::error_code absent;
  for (const std::string& written : {output, log, curve, state, notes}) {
    for (const std::string& input : inputs) {
      if (fs::equivalent(written, input, absent) ||
          fs::equivalent(written + ".partial", input, absent)) {
        fail("{}: the run would overwrite this input. Choose another name for --output", input);
      }
    }
  }
  for (const std::string& written : {output, log}) require_writable_file(written);
  const StepLog is_a_log(log);
  if (fs::exists(checkpoint, absent) && !fs::is_directory(checkpoint, absent)) {
    fail("{}: the checkpoint needs this name for a folder. Choose another --output", checkpoint);
  }
  if (may_exist(notes)) require_replaceable(notes, notes_output);
}

void RunFiles::begin(const Notes& contents) const {
  std::error_code error;
  fs::create_directory(checkpoint, error);
  if (error) fail("{}: cannot be created: {}", checkpoint, error.message());
  std::string text;
  for (const auto& [name, value] : contents)
    text += fmt::format("{}{}{}\n", name, separator, value);
  AtomicFile file(notes);
  file.write_at(0, std::as_bytes(std::span(text)));
  file.commit();
}

void RunFiles::remove_checkpoint() const {
  std::error_code harmless;  // a folder stays if it holds anything of the user's
  for (const std::string& path : {state, notes, checkpoint}) fs::remove(path, harmless);
}

Notes read_notes(const std::string& path) {
  const Array bytes = load_text(path);
  std::istringstream lines(
      std::string(reinterpret_cast<const char*>(bytes.bytes().data()), bytes.size()));
  Notes notes;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.find(separator);
    if (end != std::string::npos) notes[line.substr(0, end)] = line.substr(end + separator.size());
  }
  return notes;
}

}  // namespace einloom::models
