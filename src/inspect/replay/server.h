// The child's side of a replay. It is in the command, for einloom's own ggml, and also in
// lib/libeinloom-replay.so, which links no ggml and so takes whichever was loaded before it.
#pragma once

/// Answers requests on standard input until it closes. `folder` has ggml's plug-ins, unless it is
/// null.
extern "C" [[gnu::visibility("default")]] void einloom_serve_replays(const char* device,
                                                                     const char* folder);
