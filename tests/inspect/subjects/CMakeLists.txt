# A library that plants faults in ggml's CPU back end when it is preloaded.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_library(faulty-ggml MODULE faulty_ggml.cpp)
target_link_directories(faulty-ggml PRIVATE ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(faulty-ggml PRIVATE ${EINLOOM_GGML} ${CMAKE_DL_LIBS})
target_link_options(faulty-ggml PRIVATE LINKER:--no-as-needed)  # it calls on the CPU back end

# Preloaded, it stands for a ggml with one more op.
add_library(renumbered-ggml MODULE renumbered_ggml.cpp)
target_link_libraries(renumbered-ggml PRIVATE ${CMAKE_DL_LIBS})

# The tests also compile the reproducers that `reduce` writes.
find_path(EINLOOM_GGML_HEADERS ggml.h REQUIRED)
add_dependencies(inspect-tests faulty-ggml renumbered-ggml)
target_compile_definitions(inspect-tests PRIVATE
  EINLOOM_FAULTY_GGML="$<TARGET_FILE:faulty-ggml>"
  EINLOOM_RENUMBERED_GGML="$<TARGET_FILE:renumbered-ggml>"
  EINLOOM_CXX_COMPILER="${CMAKE_CXX_COMPILER}"
  EINLOOM_GGML_HEADERS="${EINLOOM_GGML_HEADERS}"
  EINLOOM_GGML_LIBRARIES="$<TARGET_FILE_DIR:ggml::ggml>")
