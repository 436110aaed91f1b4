// What a kernel that is compiled for the host sees of the grid that runs it.
#pragma once

namespace einloom::testing {

struct Machine {
  struct Dimension {
    unsigned x;
  };

  Dimension thread, block, block_size;
  float* shared;
  void (*wait_for_block)();
  void (*wait_for_warp)();
  void (*report)(const char* fault);
};

}  // namespace einloom::testing
