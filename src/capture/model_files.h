// The GGUF files whose weights a capture refers to. Only the user names them, never a capture.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "capture/records.h"
#include "storage/mapped_file.h"

namespace einloom::capture {

/// Every part of a model such as "a-00002-of-00003.gguf", in order; else `path` alone.
std::vector<std::string> model_parts(const std::string& path);

/// Reads the whole file.
ModelFile identify(const MappedFile& file);

/// Lets every reader of this process take weights from that model, if its capture asks for them.
void offer_model(const std::string& path);
std::vector<std::string> offered_models();

/// The bytes from `place` on, with `files` laid end to end. Throws an `Error` that names the file
/// wanted, unless one that was offered has its size and checksum. For any thread.
std::span<const std::byte> model_bytes(std::span<const ModelFile> files, std::int64_t place,
                                       std::int64_t size);

/// As "model.gguf (105454144 bytes, XXH128 5c1e...)".
std::string to_text(const ModelFile& file);

}  // namespace einloom::capture
