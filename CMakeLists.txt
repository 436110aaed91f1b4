cmake_minimum_required(VERSION 3.25)
project(einloom VERSION 0.1.0 LANGUAGES C CXX)

option(EINLOOM_CPU "Build the cpu device, where oneDNN and Highway are found" ON)
option(EINLOOM_CUDA "Build the cuda device, where NVIDIA's libraries are found" ON)
option(EINLOOM_MPI "Build training on several machines, where MPI is found" ON)
option(EINLOOM_PROGRAMS "Build the command, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(EINLOOM_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Option structs leave members out on purpose. g++ 12 reports overlaps and bounds that cannot
# occur inside std::string and std::vector (GCC bugs 105329 and 107852).
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-restrict -Wno-array-bounds -Wno-stringop-overread -Wno-stringop-overflow)
endif()

include(cmake/dependencies.cmake)
include(cmake/subdirectories.cmake)
include(cmake/symbols.cmake)
add_subdirectory(src)

if(EINLOOM_PROGRAMS)
  include(cmake/programs.cmake)
  add_subdirectory(tools)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(EINLOOM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
