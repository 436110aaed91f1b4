file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
einloom_split_subdirectories(sources subdirectories)
file(GLOB_RECURSE command_sources inspect/*.cpp models/*.cpp)
set(core_sources ${sources})
list(REMOVE_ITEM core_sources ${command_sources})
list(REMOVE_ITEM sources ${core_sources})

# What reaches past the public headers links one of these two archives, and never libeinloom.so
# too, since it would then have the library's state twice.
# einloom-core is the code of libeinloom.so. einloom-internal adds what only the command needs.
add_library(einloom-core STATIC ${core_sources})
target_include_directories(einloom-core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_directories(einloom-core PUBLIC ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(einloom-core
  PUBLIC fmt::fmt
  PRIVATE ZLIB::ZLIB ${EINLOOM_GGML} ${EINLOOM_LIBC_PARTS} nlohmann_json::nlohmann_json)

add_library(einloom-internal STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(einloom-internal
  PUBLIC einloom-core PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB ${EINLOOM_GGML})

foreach(archive einloom-core einloom-internal)
  einloom_hide_symbols(${archive})
  einloom_precompiled_headers(${archive})
  set_target_properties(${archive} PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

add_library(einloom SHARED exports.map)
add_library(einloom::einloom ALIAS einloom)
set_target_properties(einloom PROPERTIES
  LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(einloom PUBLIC cxx_std_20)
target_include_directories(einloom PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_directories(einloom PUBLIC "$<BUILD_INTERFACE:${EINLOOM_CONDA_LIBRARIES}>")
target_link_libraries(einloom PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,einloom-core>")
einloom_exports(einloom exports.map)

# g++ vectorizes loops of unknown length only from -O3 on, and g++ 12 crashes on this file with a
# header that was precompiled at another level.
set_source_files_properties(inspect/headroom/peaks.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# The loops that `check` spends its time in. Neither flag changes a value, and without them g++
# vectorizes no root and no choice between floats.
function(einloom_float64_loops archive folder)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(einloom-${folder} OBJECT EXCLUDE_FROM_ALL ${sources})
  einloom_hide_symbols(einloom-${folder})
  target_include_directories(einloom-${folder} PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(einloom-${folder} PRIVATE fmt::fmt ${EINLOOM_GGML})
  target_compile_options(einloom-${folder} PRIVATE -O3 -fno-math-errno -fno-trapping-math)
  einloom_unity_build(einloom-${folder})
  target_sources(${archive} PRIVATE $<TARGET_OBJECTS:einloom-${folder}>)
endfunction()

if(EINLOOM_HAS_CPU)
  set_property(SOURCE targets/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS EINLOOM_HAS_CPU)
endif()

if(EINLOOM_HAS_CUDA)
  set_property(SOURCE targets/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS EINLOOM_HAS_CUDA)
endif()

foreach(subdirectory IN LISTS subdirectories)
  add_subdirectory(${subdirectory})
endforeach()
einloom_unity_build(einloom-core)
einloom_unity_build(einloom-internal)
