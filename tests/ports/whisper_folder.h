// The JSON files of the small Whisper, in the published form.
#pragma once

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace einloom::testing {

inline void write_whisper_files(const TemporaryFolder& folder) {
  write_file(folder / "config.json", R"({
    "vocab_size": 24, "decoder_start_token_id": 17, "num_mel_bins": 16, "d_model": 32,
    "max_source_positions": 12, "max_target_positions": 10, "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64, "encoder_layers": 2, "decoder_layers": 2})");
  write_file(folder / "generation_config.json", R"({
    "eos_token_id": 16, "decoder_start_token_id": 17, "lang_to_id": {"<|en|>": 18, "<|fr|>": 19},
    "task_to_id": {"transcribe": 20}, "no_timestamps_token_id": 21,
    "suppress_tokens": [15], "begin_suppress_tokens": [16]})");
  // " caf", and the two bytes of "é".
  nlohmann::json vocabulary = {{"Ġcaf", 0}, {"Ã", 1}, {"©", 2}};
  for (int token = 3; token < 16; ++token) vocabulary[std::to_string(token)] = token;
  write_file(folder / "vocab.json", vocabulary.dump());
}

}  // namespace einloom::testing
