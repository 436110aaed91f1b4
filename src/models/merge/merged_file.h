// The GGUF file of a merged model.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "models/merge/rounding.h"
#include "storage/atomic_file.h"
#include "storage/output.h"

namespace einloom::models {

extern const OutputKind merged_model_output;

/// The type of each adapted tensor in the result: its own, unless that cannot be rounded to or is
/// less precise than `least`.
std::map<std::string, ggml_type> merged_types(const GgufModel& base, const LoraAdapter& adapter,
                                              std::optional<ggml_type> least);

/// Writes the base with the adapter's updates and chat template, and holds one tensor at a time.
/// `inputs_of` gives the moments of a weight's inputs, or none.
Survival write_merged_model(AtomicFile& file, const GgufModel& base, const LoraAdapter& adapter,
                            const std::map<std::string, ggml_type>& types, std::uint64_t key,
                            const std::function<InputMoments(const std::string&)>& inputs_of);

}  // namespace einloom::models
