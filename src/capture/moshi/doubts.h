// moshi.cpp saves leaves before a graph runs and all else after it, so some values are stale.
#pragma once

#include "capture/moshi/translate.h"

namespace einloom::capture::moshi {

/// Gives a note to each node whose result or inputs are absent, or may not be those of its time.
void note_doubts(Translation& translation);

}  // namespace einloom::capture::moshi
