# These tests run CMake, compilers and the binary tools, so they are scripts.
if(NOT EINLOOM_INSTALL OR NOT EINLOOM_PROGRAMS)
  return()
endif()
find_program(EINLOOM_CLANG NAMES clang-22 clang REQUIRED)
find_program(EINLOOM_PKG_CONFIG pkg-config REQUIRED)
find_path(EINLOOM_GGML_HEADERS ggml.h REQUIRED)

foreach(name api installed fetched)
  add_test(NAME package-${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${EINLOOM_PYTHON} -B -m unittest ${name}_test)
  set_tests_properties(package-${name} PROPERTIES
    ENVIRONMENT EINLOOM_BINARY_DIR=${PROJECT_BINARY_DIR})
endforeach()

# Gives clang-tidy its compile commands.
add_library(consumer OBJECT EXCLUDE_FROM_ALL consumer/compute.cpp consumer/train.cpp)
target_link_libraries(consumer PRIVATE einloom ${EINLOOM_GGML})
