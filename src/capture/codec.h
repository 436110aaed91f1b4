// Records as bytes, in the file and on the way from the recorder. docs/capture-format.md has the
// rules.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "capture/records.h"
#include "capture/selection.h"

namespace einloom::capture {

/// The version that is written. Every earlier one is read too.
inline constexpr int format_version = 2;

std::vector<std::byte> encode(const GraphRecord& graph);
std::vector<std::byte> encode(const RunRecord& run);
std::vector<std::byte> encode(const std::vector<std::int64_t>& numbers);
std::vector<std::byte> encode(const Selection& selection);

// Each throws an `Error` unless the bytes are exactly one such record.

void decode(std::span<const std::byte> bytes, GraphRecord& graph, int version = format_version);
void decode(std::span<const std::byte> bytes, RunRecord& run, int version = format_version);
void decode(std::span<const std::byte> bytes, std::vector<std::int64_t>& numbers,
            int version = format_version);
void decode(std::span<const std::byte> bytes, Selection& selection);

}  // namespace einloom::capture
