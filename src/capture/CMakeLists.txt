list(GET EINLOOM_GGML 0 ggml_target)

# What runs inside a recorded program sees ggml's headers, and links no ggml.
function(einloom_recorder_part target)
  einloom_hide_symbols(${target})
  target_include_directories(${target} PRIVATE ..
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_include_directories(${target} SYSTEM PRIVATE
    $<TARGET_PROPERTY:${ggml_target},INTERFACE_INCLUDE_DIRECTORIES> ${EINLOOM_XXHASH_HEADERS})
  target_compile_definitions(${target} PRIVATE EINLOOM_CAPTURE_NO_MACROS)
endfunction()

# What the recorder and the collector both need.
file(GLOB protocol_sources CONFIGURE_DEPENDS
  codec.cpp digest*.cpp modules.cpp records.cpp selection.cpp recorder/ring.cpp)
add_library(einloom-protocol OBJECT ${protocol_sources})
einloom_recorder_part(einloom-protocol)
target_compile_options(einloom-protocol PRIVATE -O2)  # it hashes every value
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE digest_avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2 -O3)
endif()
einloom_unity_build(einloom-protocol)

file(GLOB recorder_sources CONFIGURE_DEPENDS recorder/*.cpp)
list(REMOVE_ITEM recorder_sources ${protocol_sources})
add_library(einloom-recorder OBJECT ${recorder_sources})
einloom_recorder_part(einloom-recorder)
einloom_unity_build(einloom-recorder)
set(recorder_objects $<TARGET_OBJECTS:einloom-protocol> $<TARGET_OBJECTS:einloom-recorder>)

# The other end, which writes the file. It calls no function of ggml.
file(GLOB collector_sources CONFIGURE_DEPENDS
  collector/*.cpp database.cpp input_file.cpp model_files.cpp privacy.cpp ranges.cpp writer.cpp)
add_library(einloom-collector OBJECT ${collector_sources})
einloom_recorder_part(einloom-collector)
target_include_directories(einloom-collector SYSTEM PRIVATE
  ${EINLOOM_DW_HEADERS} ${EINLOOM_SQLITE_HEADERS} ${EINLOOM_ZSTD_HEADERS})
target_link_libraries(einloom-collector PRIVATE fmt::fmt)
target_compile_definitions(einloom-collector PRIVATE EINLOOM_VERSION="${PROJECT_VERSION}")
einloom_unity_build(einloom-collector)
einloom_precompiled_headers(einloom-collector)

# libeinloom.so has only the recorder. It loads the writer, with these libraries, when it records.
set(file_libraries ${EINLOOM_DW} ${EINLOOM_SQLITE} ${EINLOOM_ZSTD})
target_sources(einloom-core PRIVATE local_capture.cpp ${recorder_objects})

add_library(einloom-writer MODULE writer_module.cpp $<TARGET_OBJECTS:einloom-collector>)
einloom_hide_symbols(einloom-writer)
einloom_exports(einloom-writer exports.map)
target_link_libraries(einloom-writer PRIVATE einloom-core ${file_libraries})
target_link_options(einloom-writer PRIVATE LINKER:--as-needed,--gc-sections)
add_dependencies(einloom einloom-writer)

file(GLOB sources CONFIGURE_DEPENDS *.cpp moshi/*.cpp)
list(REMOVE_ITEM sources ${protocol_sources} ${collector_sources})
list(FILTER sources EXCLUDE REGEX "/(local_capture|writer_module)\\.cpp$")
target_sources(einloom-internal PRIVATE ${sources} $<TARGET_OBJECTS:einloom-collector>)
target_link_libraries(einloom-internal PRIVATE ${file_libraries})

# Both libraries below work with the `einloom` command.
if(NOT EINLOOM_PROGRAMS)
  return()
endif()

add_library(einloom-intercept OBJECT intercept/calls.cpp)
einloom_recorder_part(einloom-intercept)
set(shared_objects ${recorder_objects} $<TARGET_OBJECTS:einloom-intercept>)

function(einloom_capture_archive target default_command)
  add_library(${target} STATIC intercept/linked.cpp ${shared_objects})
  einloom_recorder_part(${target})
  target_compile_definitions(${target} PRIVATE EINLOOM_DEFAULT_COMMAND="${default_command}")
endfunction()

einloom_capture_archive(einloom-capture ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/einloom)
add_library(einloom::capture ALIAS einloom-capture)

# The one that is installed must not start a program of the build tree.
if(EINLOOM_INSTALL)
  einloom_capture_archive(einloom-installed-capture "")
  set_target_properties(einloom-installed-capture PROPERTIES EXPORT_NAME capture
    OUTPUT_NAME einloom-capture ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(einloom-installed-capture INTERFACE
    $<INSTALL_INTERFACE:EINLOOM_COMMAND="$<INSTALL_PREFIX>/bin/einloom">)
endif()

set(header ${PROJECT_SOURCE_DIR}/include/einloom/capture.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} header_text)
string(REGEX MATCHALL "EINLOOM_OP\\(ggml_[a-z0-9_]+\\)" constructors "${header_text}")
list(TRANSFORM constructors REPLACE EINLOOM_OP CONSTRUCTOR)
list(JOIN constructors "\n" constructors)
file(CONFIGURE OUTPUT constructors.inc CONTENT "${constructors}\n")

add_library(einloom-record MODULE
  intercept/backtrace.cpp intercept/hooks.cpp intercept/host.cpp intercept/preloaded.cpp
  ${shared_objects})
einloom_recorder_part(einloom-record)
target_include_directories(einloom-record PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(einloom-record PRIVATE ${EINLOOM_LIBC_PARTS})
einloom_exports(einloom-record intercept/exports.map)
target_link_options(einloom-record PRIVATE -static-libstdc++ -static-libgcc
  LINKER:-Bsymbolic,--as-needed,--gc-sections,-z,defs)
einloom_unity_build(einloom-record)
