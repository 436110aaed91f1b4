if(NOT EINLOOM_HAS_CPU)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-cpu OBJECT ${sources})
einloom_hide_symbols(einloom-cpu)
target_include_directories(einloom-cpu PRIVATE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(einloom-cpu PRIVATE fmt::fmt DNNL::dnnl hwy::hwy ${EINLOOM_GGML})
target_compile_options(einloom-cpu PRIVATE -O2)
# Kernels see one block of memory as floats and as their bits.
target_compile_options(einloom-cpu PRIVATE ${OpenMP_CXX_FLAGS} -fno-strict-aliasing)
# g++ vectorizes loops of unknown length only from -O3 on.
set_source_files_properties(loops/loop.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(loops/tile_compounds.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=off SKIP_PRECOMPILE_HEADERS ON)

# Highway includes such a file once for each instruction set.
foreach(source IN LISTS sources)
  file(STRINGS ${source} includes_itself REGEX "hwy/foreach_target.h")
  if(includes_itself)
    set_property(SOURCE ${source} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()
einloom_unity_build(einloom-cpu)
if(EINLOOM_UNITY_BUILD)
  set(intrinsics $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:<immintrin.h$<ANGLE-R>>)
  target_precompile_headers(einloom-cpu PRIVATE ${EINLOOM_COMMON_HEADERS} ${intrinsics})
endif()

target_sources(einloom-core PRIVATE $<TARGET_OBJECTS:einloom-cpu>)
# The flag, not the imported target, which would name the compiler's runtime where the prefix has
# its own. oneDNN and our loops must share one.
target_link_libraries(einloom-core PRIVATE DNNL::dnnl hwy::hwy ${OpenMP_CXX_FLAGS})
