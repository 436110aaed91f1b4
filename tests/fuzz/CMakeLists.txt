file(GLOB targets CONFIGURE_DEPENDS targets/*.cpp)
if(NOT TARGET einloom-finetune)
  list(FILTER targets EXCLUDE REGEX "/chat\\.cpp$")
endif()
add_library(fuzz-targets STATIC target.cpp ${targets})
target_link_libraries(fuzz-targets PUBLIC test-scenes)
if(TARGET einloom-finetune)
  target_link_libraries(fuzz-targets PUBLIC einloom-finetune)
endif()

add_executable(fuzz-tests limits_test.cpp seeds_test.cpp)
target_link_libraries(fuzz-tests PRIVATE fuzz-targets)
einloom_unity_build(fuzz-tests)
add_test(NAME fuzz COMMAND fuzz-tests --gtest_brief=1)

add_library(fuzz-entry OBJECT libfuzzer.cpp)
target_link_libraries(fuzz-entry PUBLIC fuzz-targets)

if(EINLOOM_FUZZER)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz-entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -static-libsan)

  # Only the code that judges input guides the fuzzer. Counters in kernels would slow the tests.
  set(src ${PROJECT_SOURCE_DIR}/src)
  file(GLOB guiding ${src}/capture/codec.cpp ${src}/capture/moshi/*.cpp ${src}/capture/validate.cpp
    ${src}/inspect/referee/operation.cpp ${src}/inspect/referee/parts.cpp ${src}/lift/*.cpp
    ${src}/models/finetune/data/*.cpp ${src}/notation/*.cpp ${src}/ops/notation/*.cpp
    ${src}/storage/*.cpp)
  set(scopes . ${src} ${src}/capture ${src}/models/finetune)
  set_property(SOURCE ${guiding} DIRECTORY ${scopes}
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link -O1)
  # clang refuses a header that was precompiled with other sanitizers.
  set_property(SOURCE ${guiding} DIRECTORY ${scopes} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endif()
