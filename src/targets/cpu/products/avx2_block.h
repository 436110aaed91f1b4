// The innermost loop of an f32 product on AVX2. It needs 15 of the 16 registers, and compilers then
// spill its sums at the slightest change, so it is in assembly.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace einloom::cpu {

/// The assembly knows the place of each member.
struct Avx2Walk {
  const float* rows[6];
  std::int64_t column;        // in the rows
  std::intptr_t next_column;  // the step to it, or with picked columns the address of its offset
  const float* panel_row;
  std::int64_t panel_step;  // in bytes
  std::int64_t turns;       // of two steps along the depth, and at least 1
  const std::byte* ahead;   // what the first turn fetches
  std::int64_t ahead_step;
};
static_assert(sizeof(Avx2Walk) == 104);

/// Adds to a block of 6 rows and 16 columns, and advances the columns and the panel in `walk`.
template <bool picks_columns, bool fetches, class Sums>
[[gnu::always_inline, gnu::target("avx2,fma")]] inline void add_turns(Sums& sums, Avx2Walk& walk) {
  // clang-format off
#define ROW(row, left, right)                           \
  "vbroadcastss (%%" #row ",%%rax,4), %%ymm14\n"        \
  "vfmadd231ps %%ymm12, %%ymm14, %" #left "\n"          \
  "vfmadd231ps %%ymm13, %%ymm14, %" #right "\n"
#define STEP                                            \
  ".if %c[picks]\n mov (%%rdx), %%rax\n add $8, %%rdx\n .endif\n" \
  "vmovups (%%rsi), %%ymm12\n"                          \
  "vmovups 32(%%rsi), %%ymm13\n"                        \
  "add %%rdi, %%rsi\n"                                  \
  ROW(r8, 0, 1) ROW(r9, 2, 3) ROW(r10, 4, 5) ROW(r11, 6, 7) ROW(r12, 8, 9) ROW(r13, 10, 11) \
  ".if %c[picks] == 0\n add %%rdx, %%rax\n .endif\n"
  asm volatile(
      "mov (%[walk]), %%r8\n    mov 8(%[walk]), %%r9\n   mov 16(%[walk]), %%r10\n"
      "mov 24(%[walk]), %%r11\n mov 32(%[walk]), %%r12\n mov 40(%[walk]), %%r13\n"
      "mov 48(%[walk]), %%rax\n mov 56(%[walk]), %%rdx\n mov 64(%[walk]), %%rsi\n"
      "mov 72(%[walk]), %%rdi\n mov 80(%[walk]), %%rcx\n"
      ".if %c[fetches]\n mov 88(%[walk]), %%r14\n .endif\n"
      ".p2align 5\n"
      "1:\n"
      ".if %c[fetches]\n prefetcht1 (%%r14)\n add 96(%[walk]), %%r14\n .endif\n"
      STEP STEP
      "dec %%rcx\n"
      "jnz 1b\n"
      "mov %%rax, 48(%[walk])\n mov %%rdx, 56(%[walk])\n mov %%rsi, 64(%[walk])\n"
      : "+x"(sums[0][0].raw), "+x"(sums[0][1].raw), "+x"(sums[1][0].raw), "+x"(sums[1][1].raw),
        "+x"(sums[2][0].raw), "+x"(sums[2][1].raw), "+x"(sums[3][0].raw), "+x"(sums[3][1].raw),
        "+x"(sums[4][0].raw), "+x"(sums[4][1].raw), "+x"(sums[5][0].raw), "+x"(sums[5][1].raw)
      : [walk] "r"(&walk), [picks] "i"(int{picks_columns}), [fetches] "i"(int{fetches})
      : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
        "xmm12", "xmm13", "xmm14", "cc", "memory");
#undef STEP
#undef ROW
  // clang-format on
}

}  // namespace einloom::cpu
