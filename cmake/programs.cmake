find_package(CLI11 CONFIG REQUIRED)

add_custom_target(programs)
add_dependencies(programs einloom-ggml-opt)

# Makes an executable one of those that `make` builds. Their time goes into the library, and
# optimizing the JSON and option parsers would only slow the build.
function(einloom_program target)
  target_link_libraries(${target} PRIVATE einloom fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_compile_options(${target} PRIVATE -O0)
  target_compile_definitions(${target} PRIVATE EINLOOM_VERSION="${PROJECT_VERSION}")
  add_dependencies(programs ${target})
endfunction()
