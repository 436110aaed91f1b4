add_test(NAME docs-links WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${EINLOOM_PYTHON} -B -m unittest links_test)

# The guides use an installed einloom with all its parts, and the llama.cpp of the environment.
if(NOT EINLOOM_INSTALL OR NOT EINLOOM_HAS_CPU OR NOT TARGET einloom-finetune OR EINLOOM_LLAMA_CPP)
  return()
endif()
find_program(EINLOOM_LLAMA_COMPLETION llama-completion REQUIRED)

add_executable(write-model write_model.cpp ../models/tiny_model.cpp)
target_include_directories(write-model SYSTEM PRIVATE ${EINLOOM_LLAMA_HEADERS})
target_link_libraries(write-model PRIVATE test-support)

add_test(NAME docs-guides WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${EINLOOM_PYTHON} -B -m unittest guides_test)
set_property(TEST docs-guides PROPERTY ENVIRONMENT
  EINLOOM_BINARY_DIR=${PROJECT_BINARY_DIR} PYTHONPATH=../package
  LLAMA_COMPLETION=${EINLOOM_LLAMA_COMPLETION} WRITE_MODEL=$<TARGET_FILE:write-model>
  FAULTY_GGML=$<TARGET_FILE:faulty-ggml>)
