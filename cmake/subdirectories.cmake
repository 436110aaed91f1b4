# A folder with a CMakeLists.txt of its own builds its own sources. Lists such folders below the
# current one in `folders_name`, and takes their files out of the list `sources_name`.
function(einloom_split_subdirectories sources_name folders_name)
  file(GLOB_RECURSE folders CONFIGURE_DEPENDS CMakeLists.txt)
  list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/CMakeLists.txt)
  list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
  foreach(folder IN LISTS folders)
    file(GLOB_RECURSE owned ${folder}/*.cpp)
    list(REMOVE_ITEM ${sources_name} ${owned})
  endforeach()
  set(${sources_name} ${${sources_name}} PARENT_SCOPE)
  set(${folders_name} ${folders} PARENT_SCOPE)
endfunction()
