file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp)
list(FILTER host_sources EXCLUDE REGEX "/module.cpp$")
add_library(cuda-host STATIC EXCLUDE_FROM_ALL ${host_sources})
target_link_libraries(cuda-host PUBLIC einloom-cuda-planning test-support ${CMAKE_DL_LIBS})
set_property(SOURCE host/kernels.cpp PROPERTY COMPILE_DEFINITIONS
  EINLOOM_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
# Unlike other tests, these spend their time in their own code.
set_property(SOURCE host/grid.cpp host/libraries.cpp PROPERTY COMPILE_OPTIONS -O2)
set_target_properties(cuda-host PROPERTIES POSITION_INDEPENDENT_CODE ON)

file(GLOB cases CONFIGURE_DEPENDS ../ops/*cases.cpp)
add_library(cuda-op-cases STATIC EXCLUDE_FROM_ALL ${cases})
target_link_libraries(cuda-op-cases PUBLIC test-support)
einloom_unity_build(cuda-op-cases)

# These build the benchmark's workloads, so they take that source too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT EINLOOM_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/nvrtc_test.cpp$")
endif()
add_executable(cuda-tests
  ${sources} ../lora/comparisons.cpp ${PROJECT_SOURCE_DIR}/bench/workloads.cpp)
target_link_libraries(cuda-tests PRIVATE cuda-host cuda-op-cases)
target_include_directories(cuda-tests PRIVATE ${PROJECT_SOURCE_DIR}/bench)
einloom_unity_build(cuda-tests)
add_test(NAME cuda COMMAND cuda-tests --gtest_brief=1)
add_test(NAME gpu-check-script
  COMMAND ${EINLOOM_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_script_test.py)

if(NOT EINLOOM_HAS_CUDA)
  return()
endif()
target_link_libraries(cuda-tests PRIVATE einloom-cuda-compiler)
add_dependencies(cuda-tests einloom-cuda)

# A program of its own, since its driver would hide a real card.
add_library(cardless-driver SHARED cudnn/driver.c)
set_target_properties(cardless-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cardless)
add_executable(cudnn-tests cudnn/plans_test.cpp)
target_link_libraries(cudnn-tests PRIVATE
  cuda-host cuda-op-cases einloom-cuda-compiler einloom-cuda-dnn cardless-driver)
target_link_options(cudnn-tests PRIVATE LINKER:--no-as-needed)
add_test(NAME cudnn COMMAND cudnn-tests --gtest_brief=1)

# A program loads a device's library from the lib/ beside its own folder. So copies of programs in
# this little prefix get the stand-in as their cuda device.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
add_library(cuda-stand-in MODULE host/module.cpp ../support/command.cpp ../support/files.cpp)
target_link_libraries(cuda-stand-in PRIVATE cuda-host)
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
