# The programs in the wheel: the command, on a llama.cpp of its own, and Graphviz's layout.
cmake_minimum_required(VERSION 3.28)
project(einloom-wheel LANGUAGES C CXX)

if(NOT LLAMA_CPP_SOURCE)
  message(FATAL_ERROR "einloom: build the wheel with `make wheel`, which gets its dependencies")
endif()
get_filename_component(root ../.. ABSOLUTE)
add_compile_options(-ffile-prefix-map=${root}=.)

# conda's g++ adds its own prefix to every run path, unlike the specs that are built into it.
execute_process(COMMAND ${CMAKE_C_COMPILER} -dumpspecs OUTPUT_FILE ${PROJECT_BINARY_DIR}/link.specs)
cmake_path(GET CMAKE_C_COMPILER PARENT_PATH tools)
add_link_options(-specs=${PROJECT_BINARY_DIR}/link.specs LINKER:-rpath-link,${tools}/../lib)

# ggml loads the best variant of its CPU backend that the processor can run.
set(cpu_variants ggml-cpu-x64 ggml-cpu-haswell ggml-cpu-skylakex)
block()
  set(BUILD_SHARED_LIBS ON)
  set(CMAKE_C_FLAGS_RELEASE "-O3 -DNDEBUG")
  set(CMAKE_CXX_FLAGS_RELEASE "-O3 -DNDEBUG")
  set(GGML_BACKEND_DL ON CACHE BOOL "")
  set(GGML_CPU_ALL_VARIANTS ON CACHE BOOL "")
  set(GGML_NATIVE OFF CACHE BOOL "")
  set(GGML_CCACHE OFF CACHE BOOL "")
  add_subdirectory(${LLAMA_CPP_SOURCE} llama.cpp EXCLUDE_FROM_ALL SYSTEM)
endblock()
# It only builds graphs, and is the largest part to compile.
target_compile_options(llama PRIVATE -O1)
# ggml cannot be asked for some of its 14 variants, so the others are built empty.
list(REMOVE_ITEM GGML_AVAILABLE_BACKENDS ${cpu_variants})
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
set_target_properties(${GGML_AVAILABLE_BACKENDS} PROPERTIES SOURCES ${PROJECT_BINARY_DIR}/empty.c)
# A wheel has no symbolic links, so each library has one name.
set_property(TARGET ggml ggml-base llama PROPERTY VERSION)
set_property(TARGET llama PROPERTY SOVERSION)
set_property(TARGET ggml llama PROPERTY PUBLIC_HEADER)

set(EINLOOM_PROGRAMS ON)
set(EINLOOM_CUDA OFF)
set(EINLOOM_MPI OFF)
set(EINLOOM_REMEMBER_PATHS OFF)
set(EINLOOM_LLAMA llama)
set(EINLOOM_LLAMA_HEADERS ${LLAMA_CPP_SOURCE}/include)
add_subdirectory(${root} einloom EXCLUDE_FROM_ALL)
if(NOT TARGET einloom-cpu)
  message(FATAL_ERROR "einloom: the wheel needs the cpu device")
endif()

add_executable(dot dot.c)
foreach(name gvc cgraph gvplugin_core gvplugin_dot_layout)
  find_library(${name}_LIBRARY ${name} PATH_SUFFIXES graphviz REQUIRED)
  target_link_libraries(dot PRIVATE ${${name}_LIBRARY})
endforeach()
find_path(GRAPHVIZ_HEADERS gvc.h PATH_SUFFIXES graphviz REQUIRED)
target_include_directories(dot SYSTEM PRIVATE ${GRAPHVIZ_HEADERS})

# The package's folder is a prefix (src/base/module.h). auditwheel adds the other libraries.
set(ggml_libraries ggml ggml-base llama ${cpu_variants})
set_target_properties(${ggml_libraries} PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(einloom-command dot PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS einloom-front dot DESTINATION einloom/bin)
install(TARGETS einloom-command DESTINATION einloom/libexec)
install(TARGETS einloom-record einloom-replay ${ggml_libraries}
  LIBRARY DESTINATION einloom/lib NAMELINK_SKIP)
# auditwheel counts on the system for this library of Graphviz's, but small containers lack it.
file(REAL_PATH ${tools}/../lib/libexpat.so.1 expat)
install(FILES ${expat} DESTINATION einloom/lib RENAME libexpat.so.1)
install(FILES ${root}/python/einloom_activations.py DESTINATION .)
install(DIRECTORY ${root}/docs DESTINATION einloom)
add_custom_target(wheel-contents ALL)
add_dependencies(wheel-contents einloom-command llama)
