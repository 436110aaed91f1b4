# What `einloom finetune` needs beyond the model. It opens libllama when it runs, and links none.
if(NOT EINLOOM_HAS_FINETUNE)
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS render_chats.py)
file(READ render_chats.py script)
file(CONFIGURE OUTPUT render_chats.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(einloom-finetune STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(einloom-finetune PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(einloom-finetune SYSTEM PUBLIC ${EINLOOM_LLAMA_HEADERS})
target_link_libraries(einloom-finetune PUBLIC einloom-internal
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB ${EINLOOM_GGML})
target_compile_definitions(einloom-finetune INTERFACE EINLOOM_HAS_FINETUNE)
einloom_path_definition(llama EINLOOM_LLAMA_LIBRARY "${EINLOOM_LLAMA}")
einloom_path_definition(python EINLOOM_PYTHON "${EINLOOM_PYTHON}")
target_compile_definitions(einloom-finetune PRIVATE "${llama}" "${python}")
einloom_unity_build(einloom-finetune)
einloom_hide_symbols(einloom-finetune)
einloom_precompiled_headers(einloom-finetune)
