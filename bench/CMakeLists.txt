add_executable(notation-bench notation_bench.cpp)
target_link_libraries(notation-bench PRIVATE einloom-internal)
