# conda's libraries need the libstdc++ of their own prefix, which is newer than most compilers'. So a
# program links and runs with the lib/ of those among the given prefixes that are conda's.
function(einloom_conda_libraries result)
  set(folders "")
  foreach(prefix IN LISTS ARGN)
    if(EXISTS "${prefix}/conda-meta")
      list(APPEND folders "${prefix}/lib")
    endif()
  endforeach()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()
