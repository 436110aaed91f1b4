#pragma once

#include "targets/cpu/loops/tile_program.h"

namespace einloom::cpu {

/// Takes a program in which each register is written once. Has results computed straight into the
/// memory that `plain_store` would copy them to, and lets the others share as few registers as can
/// be.
void assign_registers(TileProgram& program, TileFunction plain_store);

}  // namespace einloom::cpu
