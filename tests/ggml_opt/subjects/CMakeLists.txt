# One C program, linked with ggml alone and with the drop-in before it.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
link_directories(${EINLOOM_CONDA_LIBRARIES})

add_executable(classifier-plain classifier.c)
target_link_libraries(classifier-plain PRIVATE ${EINLOOM_GGML} m)

add_executable(classifier-relinked classifier.c)
target_link_libraries(classifier-relinked PRIVATE einloom::ggml-opt ${EINLOOM_GGML} m)

target_link_libraries(ggml_opt-tests PRIVATE einloom::ggml-opt)
add_dependencies(ggml_opt-tests classifier-plain classifier-relinked)
find_path(EINLOOM_GGML_HEADERS ggml.h REQUIRED)
target_compile_definitions(ggml_opt-tests PRIVATE
  EINLOOM_GGML_HEADERS="${EINLOOM_GGML_HEADERS}" EINLOOM_NM="${CMAKE_NM}")
