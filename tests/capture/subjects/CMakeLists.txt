# Small ggml programs for the tests to record.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
link_directories(${EINLOOM_CONDA_LIBRARIES})
set(ggml_with_cpu ${EINLOOM_GGML} ggml::ggml-cpu)

add_executable(plain subject.cpp)
target_compile_options(plain PRIVATE -g)
target_link_libraries(plain PRIVATE ${ggml_with_cpu})

# With the header, at the oldest standard that it allows.
add_executable(inside subject.cpp)
set_target_properties(inside PROPERTIES CXX_STANDARD 11)
target_compile_definitions(inside PRIVATE RECORDS_FROM_INSIDE)
target_link_libraries(inside PRIVATE einloom::capture ${ggml_with_cpu})

# As a library without debug information, for `loader`.
add_library(late MODULE subject.cpp)
target_link_libraries(late PRIVATE ${ggml_with_cpu})

add_executable(loader loader.cpp)
target_link_libraries(loader PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(loader PRIVATE GGML_CPU_LIBRARY="$<TARGET_FILE:ggml::ggml-cpu>")

# A sanitizer would refuse RTLD_DEEPBIND.
foreach(target late loader)
  target_compile_options(${target} PRIVATE -fno-sanitize=all -g0)
  target_link_options(${target} PRIVATE -fno-sanitize=all $<$<CXX_COMPILER_ID:Clang>:-Qunused-arguments>)
endforeach()

add_library(other-ggml MODULE other_ggml.cpp)
target_link_libraries(other-ggml PRIVATE ${EINLOOM_GGML} ${CMAKE_DL_LIBS})

add_dependencies(capture-tests plain inside late loader other-ggml einloom-command)
find_path(EINLOOM_GGML_HEADERS ggml.h REQUIRED)
target_compile_definitions(capture-tests PRIVATE EINLOOM_GGML_HEADERS="${EINLOOM_GGML_HEADERS}"
  EINLOOM_GGML_LIBRARIES="$<TARGET_FILE_DIR:ggml::ggml>")
