find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(notation-cases notation_cases.cpp)
target_link_libraries(notation-cases PRIVATE einloom-internal CLI11::CLI11 nlohmann_json::nlohmann_json)
# Its time goes into the library; optimizing the JSON and option parsers only slows the build.
target_compile_options(notation-cases PRIVATE -O0)
