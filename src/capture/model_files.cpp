#include "capture/model_files.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "capture/digest.h"

namespace einloom::capture {
namespace {

/// A file that the user has named. It is opened and hashed once, and only if a capture needs it.
struct Candidate {
  std::string path;
  std::optional<MappedFile> file;
  std::string checksum;

  /// Empty if it is the file wanted.
  std::string objection(const ModelFile& wanted) {
    try {
      if (!file) file.emplace(path);
    } catch (const Error& error) {
      return error.what();
    }
    if (std::ssize(file->bytes()) != wanted.size)
      return fmt::format("{} has {} bytes", path, file->bytes().size());
    if (checksum.empty()) checksum = identify(*file).checksum;
    return checksum == wanted.checksum ? "" : fmt::format("{} has XXH128 {}", path, checksum);
  }
};

struct Offers {
  std::mutex mutex;
  std::vector<std::string> models;
  std::list<Candidate> parts;
};

Offers& offers() {
  static Offers instance;
  return instance;
}

const MappedFile& offered_file(const ModelFile& wanted) {
  const std::scoped_lock lock(offers().mutex);
  std::vector<std::string> objections;
  for (Candidate& part : offers().parts) {
    if (objections.emplace_back(part.objection(wanted)).empty()) return *part.file;
  }
  if (objections.empty())
    fail("its weights are in {}. Add --model FILE with that file", to_text(wanted));
  fail("its weights are in {}, and --model does not give that file: {}", to_text(wanted),
       fmt::join(objections, "; "));
}

}  // namespace

std::vector<std::string> model_parts(const std::string& path) {
  constexpr const char* split = "*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf";
  if (fnmatch(split, path.c_str(), 0) != 0) return {path};
  const std::size_t of = path.rfind("-of-");
  const int count = std::max(std::stoi(path.substr(of + 4)), 1);
  std::vector<std::string> parts(count);
  for (int part = 0; part < count; ++part)
    parts[part] = fmt::format("{}{:05}{}", path.substr(0, of - 5), part + 1, path.substr(of));
  return parts;
}

ModelFile identify(const MappedFile& file) {
  return {file.path().substr(file.path().rfind('/') + 1), std::ssize(file.bytes()),
          hexadecimal(digest_of(file.bytes()))};
}

void offer_model(const std::string& path) {
  const std::scoped_lock lock(offers().mutex);
  offers().models.push_back(path);
  for (const std::string& part : model_parts(path)) offers().parts.emplace_back().path = part;
}

std::vector<std::string> offered_models() {
  const std::scoped_lock lock(offers().mutex);
  return offers().models;
}

std::span<const std::byte> model_bytes(std::span<const ModelFile> files, std::int64_t place,
                                       std::int64_t size) {
  for (const ModelFile& wanted : files) {
    if (place < 0 || wanted.size < 0) break;
    if (place <= wanted.size - size) {
      const MappedFile& file = offered_file(wanted);
      file.require_unchanged();
      return file.bytes().subspan(place, size);
    }
    place -= wanted.size;
  }
  fail("it is damaged: a value lies outside the model's files");
}

std::string to_text(const ModelFile& file) {
  return fmt::format("{} ({} bytes, XXH128 {})", file.name, file.size, file.checksum);
}

}  // namespace einloom::capture
