# Builds everything with the sanitizers in EINLOOM_SANITIZERS. The clang presets include this file.
add_compile_options(-fsanitize=${EINLOOM_SANITIZERS} -fno-sanitize-recover=all)
# An index past the end of a span or a string often stays inside memory that AddressSanitizer allows.
add_compile_definitions(_GLIBCXX_ASSERTIONS)

# The runtime is a shared library, since the recorder is preloaded into programs that have none.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir
  OUTPUT_VARIABLE clang_resources OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
add_link_options(
  -fsanitize=${EINLOOM_SANITIZERS} -shared-libsan LINKER:-rpath,${clang_resources}/lib/linux)
