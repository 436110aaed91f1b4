file(GLOB verbs CONFIGURE_DEPENDS *.cpp)
add_executable(einloom-command ${verbs})
set_target_properties(einloom-command PROPERTIES
  OUTPUT_NAME einloom-verbs RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
target_link_libraries(einloom-command PRIVATE ${EINLOOM_GGML})
einloom_program(einloom-command einloom-internal)
add_dependencies(einloom-command einloom-front einloom-record einloom-replay)
add_dependencies(einloom-capture einloom-command)
add_dependencies(programs einloom-capture)
if(EINLOOM_INSTALL)
  add_dependencies(programs einloom-installed-capture)
endif()
if(EINLOOM_HAS_FINETUNE)
  target_link_libraries(einloom-command PRIVATE einloom-merge)
endif()

set(parts "")
foreach(part CPU CUDA MPI FINETUNE)
  if(EINLOOM_HAS_${part})
    list(APPEND parts ${part})
  endif()
endforeach()
list(TRANSFORM parts TOLOWER)
list(JOIN parts " " parts)
target_compile_definitions(einloom-command PRIVATE
  EINLOOM_OPTIONAL_PARTS="$<IF:$<STREQUAL:${parts},>,none,${parts}>")
einloom_unity_build(einloom-command)

# The front program links no ggml, so it takes just the parts that `record` needs.
add_executable(einloom-front front/main.cpp record.cpp selection_option.cpp
  ../src/base/error.cpp ../src/base/module.cpp ../src/ggml_ops/table.cpp
  ../src/inspect/replay/libraries.cpp
  ../src/storage/atomic_file.cpp ../src/storage/mapped_file.cpp ../src/storage/output.cpp
  ../src/storage/write_lock.cpp
  $<TARGET_OBJECTS:einloom-protocol> $<TARGET_OBJECTS:einloom-collector>)
set_target_properties(einloom-front PROPERTIES OUTPUT_NAME einloom)
target_compile_options(einloom-front PRIVATE -O0)
set_target_properties(einloom-front PROPERTIES UNITY_BUILD ${EINLOOM_UNITY_BUILD})
target_include_directories(einloom-front PRIVATE ${PROJECT_SOURCE_DIR}/include ../src)
target_link_directories(einloom-front PRIVATE ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(einloom-front PRIVATE
  fmt::fmt einloom-cli11 ${EINLOOM_DW} ${EINLOOM_SQLITE} ${EINLOOM_ZSTD} ${EINLOOM_LIBC_PARTS})

# The child's side of a replay once more, with ggml's functions left for the user's libraries.
set(replay ../src/inspect/replay)
add_library(einloom-replay MODULE ../src/base/error.cpp ${replay}/libraries.cpp
  ${replay}/protocol.cpp ${replay}/rebuild.cpp ${replay}/server.cpp
  $<TARGET_OBJECTS:einloom-protocol>)
einloom_hide_symbols(einloom-replay)
list(GET EINLOOM_GGML 0 ggml_target)
target_include_directories(einloom-replay PRIVATE ${PROJECT_SOURCE_DIR}/include ../src)
target_include_directories(einloom-replay SYSTEM PRIVATE
  $<TARGET_PROPERTY:${ggml_target},INTERFACE_INCLUDE_DIRECTORIES>)
set_target_properties(einloom-replay PROPERTIES UNITY_BUILD ${EINLOOM_UNITY_BUILD})
target_link_directories(einloom-replay PRIVATE ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(einloom-replay PRIVATE fmt::fmt ${EINLOOM_LIBC_PARTS})

if(EINLOOM_HAS_CUDA)
  add_dependencies(programs einloom-cuda)
endif()
