// Many x86 processors take a hundred times as long over a subnormal number, and whatever fades
// passes through them.
#pragma once

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace einloom::cpu {

/// While this lives, subnormal results of this thread become zeros.
class WithoutSubnormals {
 public:
  WithoutSubnormals(const WithoutSubnormals&) = delete;
  WithoutSubnormals& operator=(const WithoutSubnormals&) = delete;
#ifdef __SSE__
  WithoutSubnormals() { _mm_setcsr(outer_ | _MM_FLUSH_ZERO_ON); }
  ~WithoutSubnormals() { _mm_setcsr(outer_); }

 private:
  unsigned outer_ = _mm_getcsr();
#else
  WithoutSubnormals() = default;
#endif
};

}  // namespace einloom::cpu
