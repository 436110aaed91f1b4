# `einloom merge` and `einloom convert`, which read models, adapters and data as `finetune` does.
if(NOT EINLOOM_HAS_FINETUNE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-merge STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(einloom-merge PUBLIC einloom-finetune
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB ${EINLOOM_GGML})
# These visit every weight, and g++ vectorizes loops of unknown length only from -O3 on.
set_source_files_properties(grid.cpp input_moments.cpp rounding.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
einloom_unity_build(einloom-merge)
einloom_hide_symbols(einloom-merge)
einloom_precompiled_headers(einloom-merge)
