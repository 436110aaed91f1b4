#include "export/folder.h"

#include <fstream>

#include "base/error.h"
#include "export/c/project.h"
#include "export/weights_file.h"
#include "storage/mapped_file.h"

namespace einloom::exporting {
namespace {

namespace fs = std::filesystem;

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("{}: the folder cannot be made: {}", path.string(), error.message());
}

}  // namespace

ExportFolder::Made::~Made() {
  std::error_code ignored;
  for (const fs::path& path : paths) fs::remove(path, ignored);
}

ExportFolder::Scratch::~Scratch() {
  std::error_code ignored;
  if (!path.empty()) fs::remove_all(path, ignored);
}

ExportFolder::ExportFolder(const std::string& path, const std::string& model_name) {
  const fs::path folder = fs::absolute(path);
  std::error_code error;
  for (fs::path next = folder; fs::symlink_status(next, error).type() == fs::file_type::not_found;
       next = next.parent_path())
    made_.paths.push_back(next);
  make_folder(folder);
  files_.emplace_back(fs::path(path) / (model_name + ".gguf"), weights_file_kind);
  for (const std::string& name : source_file_names(model_name))
    files_.emplace_back(fs::path(path) / name, source_file_kind);

  // A killed export leaves it behind, with this mark.
  const fs::path scratch = folder / (model_name + ".partial"), mark = scratch / "einloom-export";
  if (fs::exists(scratch, error) && !fs::exists(mark, error) && !fs::is_empty(scratch, error))
    fail("{}: it exists and is not from an export, so it would be lost. Remove it",
         scratch.string());
  fs::remove_all(scratch, error);
  make_folder(scratch);
  scratch_.path = scratch;
  std::ofstream(mark).close();
}

fs::path ExportFolder::draft(std::string_view name) const {
  make_folder(scratch_.path / name);
  return scratch_.path / name;
}

void ExportFolder::commit(const fs::path& draft) const {
  for (const Output& file : files_) file.check_again();
  // The largest is the first, so a full disk most likely changes none.
  for (const Output& file : files_) {
    const MappedFile contents(draft / fs::path(file.path()).filename());
    file.write({reinterpret_cast<const char*>(contents.bytes().data()), contents.bytes().size()});
  }
}

}  // namespace einloom::exporting
