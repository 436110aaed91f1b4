# All but nvidia/ needs no toolkit, so the tests of planning and of the kernels run anywhere.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-cuda-planning STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(einloom-cuda-planning PUBLIC einloom-core)
set_target_properties(einloom-cuda-planning PROPERTIES POSITION_INDEPENDENT_CODE ON)
einloom_unity_build(einloom-cuda-planning)

if(NOT EINLOOM_HAS_CUDA)
  add_custom_target(einloom-cuda
    COMMAND ${CMAKE_COMMAND} -E echo "CMake did not find all of CUDA 13, cuDNN 9, its front end and NCCL"
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  return()
endif()

file(GLOB headers CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(entries "")
foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND entries "{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
configure_file(kernel_headers.cpp.in kernel_headers.cpp @ONLY)

add_library(einloom-cuda-compiler STATIC
  nvidia/compiler.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
target_link_libraries(einloom-cuda-compiler PUBLIC einloom-core
  PRIVATE CUDA::nvrtc ${CMAKE_DL_LIBS})
set_target_properties(einloom-cuda-compiler PROPERTIES POSITION_INDEPENDENT_CODE ON)

# cuDNN's front end runs only while a program is built, and is slow to optimize.
add_library(einloom-cuda-dnn STATIC nvidia/dnn.cpp)
target_include_directories(einloom-cuda-dnn SYSTEM
  PUBLIC ${EINLOOM_CUDNN_HEADERS} ${CUDAToolkit_INCLUDE_DIRS}
  PRIVATE ${EINLOOM_CUDNN_FRONTEND_HEADERS})
target_link_libraries(einloom-cuda-dnn PUBLIC einloom-core
  PRIVATE ${EINLOOM_CUDNN} CUDA::cudart CUDA::nvrtc)
target_compile_options(einloom-cuda-dnn PRIVATE -O0)
target_compile_definitions(einloom-cuda-dnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
set_target_properties(einloom-cuda-dnn PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Loaded only when the device is asked for, so that no program needs CUDA to start.
add_library(einloom-cuda MODULE nvidia/blas.cpp nvidia/card.cpp nvidia/graph.cpp nvidia/kernels.cpp)
target_include_directories(einloom-cuda SYSTEM PRIVATE ${EINLOOM_NCCL_HEADERS})
target_link_libraries(einloom-cuda PRIVATE einloom-cuda-planning einloom-cuda-compiler
  einloom-cuda-dnn CUDA::cudart CUDA::cublasLt ${EINLOOM_CUDNN} ${EINLOOM_NCCL})
einloom_exports(einloom-cuda exports.map)
einloom_unity_build(einloom-cuda)
target_link_options(einloom-cuda PRIVATE LINKER:--no-undefined,--as-needed)
