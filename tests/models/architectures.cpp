#include "models/architectures.h"

#include <ggml-backend.h>
#include <llama-cpp.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"

namespace einloom::testing {
namespace {

TinyModel::Value value_of_key(const std::string& text) {
  if (text.ends_with("u64")) {
    return nlohmann::json::parse(text.begin(), text.end() - 3).get<std::vector<std::uint64_t>>();
  }
  const nlohmann::json value = nlohmann::json::parse(text);
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return value.get<float>();
  if (value.is_number()) return value.get<std::uint32_t>();
  if (value.at(0).is_number_float()) return value.get<std::vector<float>>();
  return value.get<std::vector<std::int32_t>>();
}

struct Entry {
  TinyModel model;
  /// The ends of the names of optional tensors that the file lacks.
  std::vector<std::string> lacks;
};

/// Applies each paragraph of the table whose head has `name`.
void add_table_keys(const std::string& name, Entry& entry) {
  std::ifstream table(EINLOOM_SOURCE_DIR "/tests/models/architectures.txt");
  bool in_head = true, applies = false;
  for (std::string line; std::getline(table, line);) {
    if (line.empty()) in_head = true, applies = false;
    if (line.starts_with('#')) continue;
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      if (in_head) {
        in_head = !word.ends_with(':');
        applies |= word == name || word == name + ':';
      } else if (applies && word.starts_with('-')) {
        entry.lacks.push_back(word.substr(1));
      } else if (applies) {
        const std::size_t sign = word.find('=');
        entry.model.keys[word.substr(0, sign)] = value_of_key(word.substr(sign + 1));
      }
    }
  }
}

void note_tensor(ggml_tensor* tensor, void* context) {
  Entry& entry = *static_cast<Entry*>(context);
  const std::string name = tensor->name;
  for (const std::string& end : entry.lacks) {
    if (name.ends_with(end)) return;
  }
  const Shape sizes(tensor->ne, tensor->ne + ggml_n_dims(tensor));
  entry.model.tensors[name] = Shape(sizes.rbegin(), sizes.rend());
}

}  // namespace

TinyModel tiny_model_of(const std::string& architecture) {
  Entry entry{.model = {.architecture = architecture}};
  add_table_keys("ALL", entry);
  add_table_keys(architecture, entry);
  TinyModel& model = entry.model;
  model.vocabulary = std::get<std::uint32_t>(model.keys.at(".vocab_size"));

  ggml_backend_dev_t no_devices[] = {nullptr};
  llama_model_params parameters = llama_model_default_params();
  parameters.devices = no_devices;
  parameters.use_extra_bufts = false;
  llama_backend_init();
  const llama_model_ptr made(
      llama_model_init_from_user(model.metadata().get(), note_tensor, &entry, parameters));
  if (!made) fail("llama.cpp cannot make a model of the architecture {}", architecture);
  return model;
}

std::vector<std::string> tested_architectures() {
  const char* chosen = std::getenv("EINLOOM_TEST_ARCHITECTURES");
  std::istringstream names(chosen != nullptr ? chosen
                                             : "gpt2 bloom gemma2 gemma4 glm4 llama4 gpt-oss "
                                               "deepseek2 grok lfm2 jamba plamo2 qwen35 rwkv7");
  return {std::istream_iterator<std::string>(names), {}};
}

}  // namespace einloom::testing
