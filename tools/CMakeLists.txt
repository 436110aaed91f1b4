add_executable(einloom-command main.cpp devices.cpp explain.cpp)
set_target_properties(einloom-command PROPERTIES OUTPUT_NAME einloom)
target_link_libraries(einloom-command PRIVATE einloom-internal ${EINLOOM_GGML})
einloom_program(einloom-command)

add_executable(notation-cases notation_cases.cpp)
target_link_libraries(notation-cases PRIVATE einloom-internal)
einloom_program(notation-cases)
