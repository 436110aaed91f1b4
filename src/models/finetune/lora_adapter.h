// A LoRA adapter in memory, and llama.cpp's GGUF file of one.
#pragma once

#include <einloom/array.h>

#include <string>
#include <string_view>
#include <vector>

#include "models/gguf_model.h"

namespace einloom::models {

inline constexpr const char* embedding_name = "token_embd.weight";
inline constexpr const char* chat_template_key = "tokenizer.chat_template";
/// The `BaseFile::fingerprint` of the model that an adapter was trained on, and its name.
inline constexpr const char* base_fingerprint_key = "training.einloom.base";
inline constexpr const char* base_name_key = "general.base_model.0.name";

/// The weight `name[out in]` changes by `alpha / rank * B A`. So does the embedding, which the file
/// stores the other way round. Both arrays of a weight of experts have a first axis for them.
struct AdaptedWeight {
  std::string name;  // as "blk.0.attn_q.weight"
  Array a;           // f32[rank in]
  Array b;           // f32[out rank]

  std::int64_t rank() const { return b.shape().back(); }
  std::int64_t inputs() const { return a.shape().back(); }
  /// Of all experts together.
  std::int64_t outputs() const { return b.size() / rank(); }
};

struct LoraAdapter {
  std::string path;
  std::string architecture;
  double alpha = 1;
  std::vector<AdaptedWeight> weights;
  /// All keys but those of the fields above, `general.type` and `adapter.type`.
  Metadata keys;
  /// Norms, which llama.cpp's converter may put in the file, and llama.cpp does not apply.
  std::vector<std::string> unused_tensors;

  double scale_of(const AdaptedWeight& weight) const {
    return alpha / static_cast<double>(weight.rank());
  }
};

/// The value of a key that holds a string, or else nothing.
std::string text_of_key(const Metadata& keys, std::string_view key);

/// Reads an adapter of `finetune` or of llama.cpp's converter. Its values are finite.
LoraAdapter read_lora_adapter(const std::string& path);

/// Throws unless the model has the adapter's architecture, and each weight in its shape.
void require_adapter_fits(const LoraAdapter& adapter, const GgufModel& model);

/// The contents of its GGUF file.
std::string to_gguf(const LoraAdapter& adapter);

/// Of an f32 matrix.
Array transposed_matrix(const Array& matrix);

}  // namespace einloom::models
