# These run the Whisper example too, which a build without its audio libraries lacks.
if(TARGET whisper)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(ports-tests ${sources})
  target_link_libraries(ports-tests PRIVATE test-support ${EINLOOM_SNDFILE} ${EINLOOM_SOXR})
  # The settings with which a test builds examples/ports/transcribe.
  file(CONFIGURE OUTPUT settings.cmake CONTENT [[
    set(CMAKE_PREFIX_PATH "${CMAKE_PREFIX_PATH}" CACHE PATH "")
    set(ggml_DIR "${ggml_DIR}" CACHE PATH "")
  ]])
  target_compile_definitions(ports-tests PRIVATE EINLOOM_CMAKE="${CMAKE_COMMAND}")
  einloom_unity_build(ports-tests)
  add_dependencies(ports-tests resnet minilm whisper)
  add_test(NAME ports COMMAND ports-tests --gtest_brief=1)
  set_tests_properties(ports PROPERTIES ENVIRONMENT "${test_environment}")
endif()
