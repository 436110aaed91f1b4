# These run the op cases and build the benchmark's workloads, so they take those sources too.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB cases CONFIGURE_DEPENDS ../ops/*cases.cpp)
list(FILTER sources EXCLUDE REGEX "/host/module.cpp$")
if(NOT EINLOOM_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/nvrtc_test.cpp$")
endif()

add_executable(cuda-tests
  ${sources} ${cases} ../lora/comparisons.cpp ${PROJECT_SOURCE_DIR}/bench/workloads.cpp)
target_link_libraries(cuda-tests PRIVATE einloom-cuda-planning test-support ${CMAKE_DL_LIBS})
if(EINLOOM_HAS_CUDA)
  target_link_libraries(cuda-tests PRIVATE einloom-cuda-compiler)
  add_dependencies(cuda-tests einloom-cuda)
endif()
target_include_directories(cuda-tests PRIVATE ${PROJECT_SOURCE_DIR}/bench)
set_property(SOURCE host/kernels.cpp PROPERTY COMPILE_DEFINITIONS
  EINLOOM_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
# Unlike other tests, these spend their time in their own code.
set_property(SOURCE host/grid.cpp host/libraries.cpp PROPERTY COMPILE_OPTIONS -O2)
einloom_unity_build(cuda-tests)

add_test(NAME cuda COMMAND cuda-tests --gtest_brief=1)

# A program loads a device's library from the lib/ beside its own folder. So a copy of train-tests
# in this little prefix gets the stand-in as its cuda device.
if(EINLOOM_HAS_CUDA)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
  file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp)
  add_library(cuda-stand-in MODULE ${host_sources} ../support/command.cpp ../support/files.cpp)
  target_link_libraries(cuda-stand-in PRIVATE einloom-cuda-planning test-support)
  einloom_unity_build(cuda-stand-in)
  einloom_exports(cuda-stand-in ${PROJECT_SOURCE_DIR}/src/targets/cuda/exports.map)
  set_target_properties(cuda-stand-in PROPERTIES
    OUTPUT_NAME einloom-cuda LIBRARY_OUTPUT_DIRECTORY ${prefix}/lib)
  add_custom_target(cuda-contract-tests ALL VERBATIM DEPENDS cuda-stand-in
    COMMAND ${CMAKE_COMMAND} -E copy_if_different
      $<TARGET_FILE:train-tests> ${prefix}/bin/train-tests)
  add_test(NAME cuda-contract
    COMMAND ${prefix}/bin/train-tests --gtest_brief=1 --gtest_filter=TrainingContract.*/cuda)
  set_tests_properties(cuda-contract PROPERTIES FAIL_REGULAR_EXPRESSION SKIPPED)
endif()
