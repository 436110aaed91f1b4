#include "models/finetune/run_files.h"

#include <filesystem>

#include "base/error.h"
#include "models/finetune/trained_file.h"
#include "storage/atomic_file.h"
#include "storage/mapped_file.h"
#include "storage/output.h"
#include "train/run/step_log.h"

namespace einloom::models {
namespace {

namespace fs = std::filesystem;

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
      notes(checkpoint + "/run.txt"),
      best(checkpoint + "/best.gguf"),
      adapter(checkpoint + "/adapter.gguf") {}

const std::string* first_overwritten(const std::vector<std::string>& inputs,
                                     const std::vector<std::string>& outputs) {
  std::error_code absent;
  for (const std::string& written : outputs) {
    for (const std::string& input : inputs) {
      if (fs::equivalent(written, input, absent) ||
          fs::equivalent(written + ".partial", input, absent))
        return &input;
    }
  }
  return nullptr;
}

void RunFiles::require_apart_from(const std::vector<std::string>& inputs) const {
  if (const std::string* input =
          first_overwritten(inputs, {output, log, curve, state, notes, best, adapter}))
    fail("{}: the run would overwrite this input. Choose another name for --output", *input);
}

void RunFiles::prepare() const {
  std::error_code absent;  // a folder that cannot be made shows as a file that cannot be written
  fs::create_directories(fs::path(output).parent_path(), absent);
  for (const std::string& written : {output, log}) require_writable_file(written);
  const StepLog is_a_log(log);
  if (fs::exists(checkpoint, absent) && !fs::is_directory(checkpoint, absent)) {
    fail("{}: the checkpoint needs this name for a folder. Choose another --output", checkpoint);
  }
  if (may_exist(adapter)) require_replaceable(adapter, adapter_output);
  if (may_exist(notes)) {
    require_replaceable(notes, notes_output);
  } else if (may_exist(best)) {
    fail("{}: it exists and is not a part of a checkpoint. Choose another --output", best);
  }
}

void RunFiles::begin(const std::string& notes_text, bool resumes) const {
  std::error_code error;
  fs::create_directory(checkpoint, error);
  if (error) fail("{}: cannot be created: {}", checkpoint, error.message());
  if (!resumes) fs::remove(best, error);  // of a run that was killed before its first checkpoint
  AtomicFile file(notes);
  file.write_at(0, std::as_bytes(std::span(notes_text)));
  file.commit();
}

void RunFiles::remove_checkpoint() const {
  std::error_code harmless;  // a folder stays if it holds anything of the user's
  for (const std::string& path : {state, best, adapter, notes, checkpoint})
    fs::remove(path, harmless);
}

}  // namespace einloom::models
