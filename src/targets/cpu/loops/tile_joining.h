// Doing several operations of a tile program in one pass over the tile.
#pragma once

#include "targets/cpu/loops/tile_program.h"

namespace einloom::cpu {

/// Moves operations into the one that alone reads their result, where a function does both. No
/// value changes by a bit. Every value must still have a register of its own.
void join_operations(TileProgram& program);

/// Marks the operations that have a `ChainFunction`, once their places are final.
void chain_operations(TileProgram& program);

}  // namespace einloom::cpu
