# Puts the user's own ggml and llama.cpp before those that lie among the other dependencies.
set(EINLOOM_LLAMA_CPP "" CACHE PATH "A prefix with the llama.cpp or ggml to build on")

# What an earlier run found belongs to the earlier choice. In the first run, the user has set it.
if(DEFINED CACHE{CMAKE_CACHEFILE_DIR} AND NOT EINLOOM_LLAMA_CPP STREQUAL "${EINLOOM_LAST_LLAMA_CPP}")
  get_cmake_property(found CACHE_VARIABLES)
  list(FILTER found INCLUDE REGEX "^(ggml_DIR|GGML_.*LIBRARY|EINLOOM_(LLAMA|(LLAMA|GGML)_HEADERS))$")
  foreach(variable IN LISTS found)
    unset(${variable} CACHE)
  endforeach()
endif()
set(EINLOOM_LAST_LLAMA_CPP "${EINLOOM_LLAMA_CPP}" CACHE INTERNAL "")

# Arguments of the `find_` commands. Another libllama would bring a second ggml with it.
set(EINLOOM_LLAMA_SEARCH "")
set(EINLOOM_LLAMA_LIBRARIES "")
if(EINLOOM_LLAMA_CPP)
  file(GLOB package ${EINLOOM_LLAMA_CPP}/lib*/cmake/ggml/ggml-config.cmake)
  if(NOT package)
    message(FATAL_ERROR "einloom: ${EINLOOM_LLAMA_CPP} is no install of llama.cpp or ggml: "
      "it has no lib/cmake/ggml/ggml-config.cmake")
  endif()
  list(GET package 0 package)
  get_filename_component(EINLOOM_LLAMA_LIBRARIES ${package}/../../.. ABSOLUTE)
  set(EINLOOM_LLAMA_SEARCH
    PATHS ${EINLOOM_LLAMA_LIBRARIES} ${EINLOOM_LLAMA_CPP}/include NO_DEFAULT_PATH)
  set(ggml_DIR ${EINLOOM_LLAMA_LIBRARIES}/cmake/ggml)
  # Not every system looks for lib64/ under a prefix.
  list(PREPEND CMAKE_PREFIX_PATH ${EINLOOM_LLAMA_CPP} ${EINLOOM_LLAMA_LIBRARIES})
  list(PREPEND CMAKE_BUILD_RPATH ${EINLOOM_LLAMA_LIBRARIES})
  include_directories(BEFORE SYSTEM ${EINLOOM_LLAMA_CPP}/include)
  # Newer releases deprecate calls that older ones have no successor of.
  add_compile_options(-Wno-deprecated-declarations)
  # An installed libggml has no run path to its back ends, and inherits only the old kind.
  add_link_options(LINKER:--disable-new-dtags)
endif()
