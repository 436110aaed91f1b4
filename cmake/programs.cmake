find_package(CLI11 CONFIG REQUIRED)

# CLI11's functions, compiled once and not in every program.
get_target_property(folders CLI11::CLI11 INTERFACE_INCLUDE_DIRECTORIES)
list(TRANSFORM folders APPEND /CLI/impl/*.hpp)
file(GLOB includes ${folders})
list(TRANSFORM includes REPLACE ".*/(.*)" "#include <CLI/impl/\\1>\n")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cli11.cpp CONTENT "${includes}")
add_library(einloom-cli11 STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/cli11.cpp)
target_link_libraries(einloom-cli11 PUBLIC CLI11::CLI11)
target_compile_definitions(einloom-cli11 PUBLIC CLI11_COMPILE)
target_compile_options(einloom-cli11 PRIVATE -O0)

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
    ${library} fmt::fmt einloom-cli11 nlohmann_json::nlohmann_json)
  target_compile_options(${target} PRIVATE -O0)
  target_compile_definitions(${target} PRIVATE EINLOOM_VERSION="${PROJECT_VERSION}")
  add_dependencies(programs ${target})
endfunction()
