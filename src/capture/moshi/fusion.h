// ggml may fuse an RMS_NORM with the MUL after it. moshi.cpp then saves memory that was never
// written.
#pragma once

#include "capture/moshi/translate.h"

namespace einloom::capture::moshi {

/// Where a norm's stored result does not explain the product, works it out from that product. So
/// the norm is judged for both.
void recover_fused_norms(Translation& translation);

}  // namespace einloom::capture::moshi
