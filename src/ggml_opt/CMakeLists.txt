file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-ggml-opt SHARED ${sources})
add_library(einloom::ggml-opt ALIAS einloom-ggml-opt)
target_link_libraries(einloom-ggml-opt PRIVATE einloom-internal ${EINLOOM_GGML})
target_link_directories(einloom-ggml-opt INTERFACE ${EINLOOM_CONDA_LIBRARIES})
target_compile_options(einloom-ggml-opt PRIVATE
  -fno-semantic-interposition -fvisibility-inlines-hidden)
target_compile_definitions(einloom-ggml-opt PRIVATE
  EINLOOM_HOST_DEVICE="$<IF:$<BOOL:${EINLOOM_HAS_CPU}>,cpu,ggml:CPU>")

# ggml has functions of the same names, which calls within this library must never reach.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(einloom-ggml-opt PRIVATE
  "LINKER:--version-script=${exports}" LINKER:-Bsymbolic-functions)
set_property(TARGET einloom-ggml-opt PROPERTY LINK_DEPENDS ${exports})
