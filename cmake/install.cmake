# The parts find each other from where they lie (src/base/module.h). So the prefix can be moved,
# but the names of its folders are fixed.
include(CMakePackageConfigHelpers)

set(libraries einloom einloom-ggml-opt)
set(modules einloom-writer)
set(programs "")
set(pkg_config_files einloom einloom-ggml-opt)
if(EINLOOM_HAS_CUDA)
  list(APPEND modules einloom-cuda)
endif()
if(EINLOOM_HAS_MPI)
  list(APPEND modules einloom-mpi)
endif()
if(EINLOOM_PROGRAMS)
  list(APPEND libraries einloom-installed-capture)
  list(APPEND pkg_config_files einloom-capture)
  list(APPEND modules einloom-replay)
  set(programs einloom-front einloom-command)
  install(TARGETS einloom-front DESTINATION bin)
  install(TARGETS einloom-command DESTINATION libexec)
  install(TARGETS einloom-record DESTINATION lib)
  install(DIRECTORY python/ DESTINATION share/einloom PATTERN __pycache__ EXCLUDE)
endif()

# Builds what is installed, without the examples and the benchmarks.
add_custom_target(einloom-installed)
add_dependencies(einloom-installed ${libraries} ${modules} ${programs})

install(TARGETS ${libraries} EXPORT einloom DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS ${modules} DESTINATION lib)
install(DIRECTORY include/einloom DESTINATION include)
install(DIRECTORY docs DESTINATION share/doc/einloom)
install(FILES LICENSE README.md DESTINATION share/doc/einloom)

# Dependencies are looked for in the prefix itself, and then where the build found them.
set(remembered_libraries "")
if(EINLOOM_REMEMBER_PATHS)
  set(remembered_libraries ${EINLOOM_LLAMA_LIBRARIES} ${EINLOOM_CONDA_LIBRARIES})
endif()
set(run_path $ORIGIN/../lib ${remembered_libraries} ${CMAKE_INSTALL_RPATH})
set_target_properties(${libraries} ${modules} ${programs} PROPERTIES
  INSTALL_RPATH "${run_path}" INSTALL_RPATH_USE_LINK_PATH ${EINLOOM_REMEMBER_PATHS})
# That serves the build tree too. CMake would otherwise keep room for it with empty entries, which
# make the loader search the current folder.
if(PROJECT_IS_TOP_LEVEL AND EINLOOM_REMEMBER_PATHS)
  set_target_properties(${libraries} ${modules} ${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
endif()

set(generated ${PROJECT_BINARY_DIR}/package)
set(cmake_folder lib/cmake/einloom)
list(TRANSFORM remembered_libraries REPLACE "/lib$" "" OUTPUT_VARIABLE remembered_prefixes)
configure_package_config_file(cmake/einloom-config.cmake.in ${generated}/einloom-config.cmake
  INSTALL_DESTINATION ${cmake_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(${generated}/einloom-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(EXPORT einloom NAMESPACE einloom:: FILE einloom-targets.cmake DESTINATION ${cmake_folder})
install(FILES cmake/conda.cmake ${generated}/einloom-config.cmake
  ${generated}/einloom-config-version.cmake DESTINATION ${cmake_folder})

set(search_flags "")
foreach(folder IN LISTS remembered_libraries)
  string(REPLACE " " "\\ " folder "${folder}")
  string(APPEND search_flags " -L${folder} -Wl,-rpath,${folder}")
endforeach()
foreach(library IN LISTS pkg_config_files)
  configure_file(cmake/library.pc.in ${generated}/${library}.pc @ONLY)
  install(FILES ${generated}/${library}.pc DESTINATION lib/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR "")
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
