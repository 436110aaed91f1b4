#include "models/gguf_model.h"

#include <set>

#include "base/error.h"

namespace einloom::models {
namespace {

std::int64_t split_key(const GgufHeader& header, const std::string& name, std::int64_t fallback) {
  const auto found = header.metadata.find("split." + name);
  const auto* value =
      found == header.metadata.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return value != nullptr ? *value : fallback;
}

std::string part_suffix(std::int64_t index, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

GgufModel::GgufModel(const std::string& path)
    : header_(read_gguf_header(parts_.emplace_back(path).bytes(), path)) {
  parts_.front().release(parts_.front().bytes());
  std::erase_if(header_.metadata, [](const auto& pair) {
    return pair.first.starts_with("tokenizer.ggml.");  // megabytes, which only llama.cpp reads
  });
  if (const std::int64_t count = split_key(header_, "count", 1); count > 1) add_other_parts(count);
  const auto is_of_split = [](const auto& pair) { return pair.first.starts_with("split."); };
  std::erase_if(header_.metadata, is_of_split);
  std::erase_if(header_.pairs, is_of_split);
}

void GgufModel::add_other_parts(std::int64_t count) {
  const std::string first = part_suffix(0, count);
  if (const std::int64_t index = split_key(header_, "no", 0); index != 0) {
    fail("{}: it is one of {} parts. Give the first, whose name ends in {}", path(), count, first);
  }
  if (!path().ends_with(first)) {
    fail("{}: it is the first of {} parts, so its name must end in {} for the others to be found",
         path(), count, first);
  }
  const std::string stem = path().substr(0, path().size() - first.size());

  std::set<std::string> names;
  for (const GgufTensor& tensor : header_.tensors) names.insert(tensor.name);
  if (!names.empty()) paths_with_tensors_.push_back(path());
  for (std::int64_t index = 1; index < count; ++index) {
    const std::string next = stem + part_suffix(index, count);
    if (!may_exist(next)) fail("{}: this part of the model is missing", next);
    const GgufHeader part = read_gguf_header(parts_.emplace_back(next).bytes(), next);
    if (split_key(part, "no", 0) != index || split_key(part, "count", 1) != count)
      fail("{}: its keys say that it is not part {} of {}", next, index + 1, count);
    for (const GgufTensor& tensor : part.tensors) {
      if (!names.insert(tensor.name).second)
        fail("{}: the tensor {:.80?} is in an earlier part too", next, tensor.name);
      header_.tensors.push_back(tensor);
    }
    if (!part.tensors.empty()) paths_with_tensors_.push_back(next);
  }
  const std::int64_t expected = split_key(header_, "tensors.count", std::ssize(names));
  if (expected != std::ssize(names))
    fail("{}: its {} parts hold {} tensors, but should {}", path(), count, names.size(), expected);
}

void GgufModel::load_into(Weights& weights) const {
  // llama.cpp's graph decides which tensors are used.
  if (parts_.size() == 1) weights.load(path(), {.allow_unused = {"*"}});
  for (const std::string& part : paths_with_tensors_)
    weights.load(part, {.allow_missing = {"*"}, .allow_unused = {"*"}});
}

}  // namespace einloom::models
