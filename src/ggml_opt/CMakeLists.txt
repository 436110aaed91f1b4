file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-ggml-opt SHARED ${sources})
add_library(einloom::ggml-opt ALIAS einloom-ggml-opt)
set_target_properties(einloom-ggml-opt PROPERTIES
  EXPORT_NAME ggml-opt VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(einloom-ggml-opt PRIVATE einloom-core ${EINLOOM_GGML})
target_link_directories(einloom-ggml-opt INTERFACE "$<BUILD_INTERFACE:${EINLOOM_CONDA_LIBRARIES}>")
target_compile_options(einloom-ggml-opt PRIVATE
  -fno-semantic-interposition -fvisibility-inlines-hidden)
target_compile_definitions(einloom-ggml-opt PRIVATE
  EINLOOM_HOST_DEVICE="$<IF:$<BOOL:${EINLOOM_HAS_CPU}>,cpu,ggml:CPU>")

# ggml has functions of the same names, which calls within this library must never reach.
einloom_exports(einloom-ggml-opt exports.map)
target_link_options(einloom-ggml-opt PRIVATE LINKER:-Bsymbolic-functions)
einloom_unity_build(einloom-ggml-opt)
