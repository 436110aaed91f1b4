# Copies of the model in examples/gpt2.cpp, each with one typical porting mistake. They keep the
# example's line numbers.
set(example ${PROJECT_SOURCE_DIR}/examples/gpt2.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${example})
file(READ ${example} text)
string(FIND "${text}" "// The model." start)
string(FIND "${text}" "// The program around it." end)
string(SUBSTRING "${text}" 0 ${start} head)
string(REGEX REPLACE "[^\n]" "" blank_lines "${head}")
math(EXPR length "${end} - ${start}")
string(SUBSTRING "${text}" ${start} ${length} model)

function(plant name right wrong)
  string(REPLACE "${right}" "${wrong}" changed "${model}")
  if(changed STREQUAL model)
    message(FATAL_ERROR "${example} no longer holds ${right}")
  endif()
  string(APPEND copies "namespace ${name} {\n#line 1 \"${example}\"\n${blank_lines}${changed}}\n")
  set(copies "${copies}" PARENT_SCOPE)
endfunction()

plant(transposed_weight [=[dot("b t [c], [c] e -> b t e"]=]
  [=[dot(x.size(-1) == width ? "b t [c], e [c] -> b t e" : "b t [c], [c] e -> b t e"]=])
plant(quick_gelu "gelu_tanh(" "gelu_quick(")
plant(large_epsilon "1e-5" "1e-3")
plant(heads_last "(three h d)" "(three d h)")

file(CONFIGURE OUTPUT mistakes.inc CONTENT "${copies}" @ONLY)
target_include_directories(diff-tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(diff-tests einloom-command gpt2)
