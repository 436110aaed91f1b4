if(NOT EINLOOM_PROGRAMS)
  return()
endif()
add_executable(known-values known_values.cpp)
target_link_directories(known-values PRIVATE ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(known-values PRIVATE ${EINLOOM_GGML})
add_dependencies(known-values einloom-command)

add_test(NAME python WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${EINLOOM_PYTHON} -B -m unittest capture_test launcher_test)
set_tests_properties(python PROPERTIES
  ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/python;KNOWN_VALUES=$<TARGET_FILE:known-values>"
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
