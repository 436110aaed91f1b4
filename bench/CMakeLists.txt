add_executable(notation-bench notation_bench.cpp)
target_link_libraries(notation-bench PRIVATE einloom-internal)
add_dependencies(programs notation-bench)

add_executable(einloom-bench train_bench.cpp workloads.cpp)
einloom_program(einloom-bench)
# The step that it times starts in the public headers' templates.
set_property(SOURCE workloads.cpp PROPERTY COMPILE_OPTIONS -O2)

add_executable(splice-bench splice_bench.cpp)
target_link_libraries(splice-bench PRIVATE einloom fmt::fmt ${EINLOOM_GGML})
add_dependencies(programs splice-bench)
