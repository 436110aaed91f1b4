file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
einloom_split_subdirectories(sources subdirectories)
if(NOT EINLOOM_HAS_CPU)
  list(FILTER sources EXCLUDE REGEX "/targets/cpu/")
endif()

add_library(einloom SHARED ${sources})
add_library(einloom::einloom ALIAS einloom)
target_compile_features(einloom PUBLIC cxx_std_20)
target_compile_options(einloom PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_include_directories(einloom PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_link_directories(einloom PUBLIC ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(einloom PRIVATE fmt::fmt ZLIB::ZLIB ${EINLOOM_GGML})

# g++ vectorizes loops of unknown length only from -O3 on.
set_property(SOURCE inspect/headroom/peaks.cpp PROPERTY COMPILE_OPTIONS -O3)

if(EINLOOM_HAS_CPU)
  target_link_libraries(einloom PRIVATE DNNL::dnnl hwy::hwy)
  # The flag, not the imported target, which would name the compiler's runtime where the prefix
  # has its own. oneDNN and our loops must share one.
  target_compile_options(einloom PRIVATE ${OpenMP_CXX_FLAGS})
  target_link_options(einloom PRIVATE ${OpenMP_CXX_FLAGS})
  # Kernels see one block of memory as floats and as their bits.
  file(GLOB cpu_sources targets/cpu/*.cpp)
  set_property(SOURCE ${cpu_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-strict-aliasing)
  set_property(SOURCE targets/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS EINLOOM_HAS_CPU)
endif()

if(EINLOOM_HAS_CUDA)
  set_property(SOURCE targets/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS EINLOOM_HAS_CUDA)
endif()

# For this project's tools and tests, which reach past the public headers.
add_library(einloom-internal INTERFACE)
target_include_directories(einloom-internal INTERFACE .)
target_link_libraries(einloom-internal INTERFACE einloom fmt::fmt)

foreach(subdirectory IN LISTS subdirectories)
  add_subdirectory(${subdirectory})
endforeach()
