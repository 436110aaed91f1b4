# The standard headers that nearly every file includes, parsed once for the whole library.
set(EINLOOM_COMMON_HEADERS <algorithm> <chrono> <cmath> <functional> <map> <memory> <numeric>
  <optional> <ranges> <set> <span> <string> <unordered_map> <variant> <vector> <fmt/format.h>
  <fmt/ranges.h>)
if(EINLOOM_UNITY_BUILD)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(einloom-headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  einloom_hide_symbols(einloom-headers)
  target_link_libraries(einloom-headers PRIVATE fmt::fmt)
  target_precompile_headers(einloom-headers PRIVATE ${EINLOOM_COMMON_HEADERS})
endif()

# For a target with `einloom_hide_symbols` that links fmt: the compiler's flags must match.
function(einloom_precompiled_headers target)
  if(EINLOOM_UNITY_BUILD)
    target_precompile_headers(${target} REUSE_FROM einloom-headers)
  endif()
endfunction()
