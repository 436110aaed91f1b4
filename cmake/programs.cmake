find_package(CLI11 CONFIG REQUIRED)

# What `make` builds, which covers all that is installed.
add_custom_target(programs)
add_dependencies(programs einloom einloom-ggml-opt)
if(EINLOOM_HAS_MPI)
  add_dependencies(programs einloom-mpi)
endif()

# Makes an executable one of those that `make` builds, on `library`: einloom or einloom-internal.
# Their time goes into that, and optimizing the JSON and option parsers would only slow the build.
function(einloom_program target library)
  target_link_libraries(${target} PRIVATE
    ${library} fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_compile_options(${target} PRIVATE -O0)
  target_compile_definitions(${target} PRIVATE EINLOOM_VERSION="${PROJECT_VERSION}")
  add_dependencies(programs ${target})
endfunction()
