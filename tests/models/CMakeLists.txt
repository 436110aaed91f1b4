# llama.cpp is the judge here: its library, and its programs from the first prefix that has them.
if(NOT TARGET einloom-finetune)
  return()
endif()
find_path(llama_programs llama-server PATH_SUFFIXES bin NO_CACHE REQUIRED)

add_executable(decode subjects/decode.cpp)
target_include_directories(decode SYSTEM PRIVATE ${EINLOOM_LLAMA_HEADERS})
target_link_libraries(decode PRIVATE ${EINLOOM_LLAMA})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(models-tests ${sources})
target_link_libraries(models-tests PRIVATE test-support einloom-merge ${EINLOOM_LLAMA})
target_compile_definitions(models-tests PRIVATE EINLOOM_DECODE="$<TARGET_FILE:decode>"
  EINLOOM_LLAMA_PROGRAMS="${llama_programs}" EINLOOM_PYTHON="${EINLOOM_PYTHON}")
einloom_unity_build(models-tests)
add_dependencies(models-tests decode einloom-command)
if(EINLOOM_HAS_MPI)
  add_dependencies(models-tests einloom-mpi)
  target_compile_definitions(models-tests PRIVATE EINLOOM_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()
add_test(NAME models COMMAND models-tests --gtest_brief=1)
set_tests_properties(models PROPERTIES ENVIRONMENT "${test_environment}")
