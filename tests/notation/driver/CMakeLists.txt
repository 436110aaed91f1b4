# Answers calls in einx notation that it reads as JSON Lines.
add_executable(notation-cases notation_cases.cpp)
set_target_properties(notation-cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(notation-cases PRIVATE
  einloom-internal einloom-cli11 nlohmann_json::nlohmann_json)
