add_executable(notation-bench notation_bench.cpp)
target_link_libraries(notation-bench PRIVATE einloom-internal)
add_dependencies(programs notation-bench)

add_executable(einloom-bench train_bench.cpp step_timing.cpp workloads.cpp port_workloads.cpp)
einloom_program(einloom-bench einloom)
# The step that it times starts in the public headers' templates.
set_property(SOURCE step_timing.cpp workloads.cpp port_workloads.cpp PROPERTY COMPILE_OPTIONS -O2)

add_executable(splice-bench splice_bench.cpp)
target_link_libraries(splice-bench PRIVATE einloom fmt::fmt ${EINLOOM_GGML})
add_dependencies(programs splice-bench)

# Not an einloom_program: it must be able to run on ggml alone.
add_executable(ggml-opt-bench ggml_opt_bench.cpp ggml_workloads.cpp step_timing.cpp)
target_link_directories(ggml-opt-bench PRIVATE ${EINLOOM_CONDA_LIBRARIES})
target_link_libraries(ggml-opt-bench PRIVATE
  ${EINLOOM_GGML} fmt::fmt einloom-cli11 nlohmann_json::nlohmann_json)
target_compile_options(ggml-opt-bench PRIVATE -O0)
add_dependencies(programs ggml-opt-bench)

add_executable(page-bench page_bench.cpp)
target_link_libraries(page-bench PRIVATE einloom-internal ${EINLOOM_GGML})
add_dependencies(page-bench einloom-command)
add_dependencies(programs page-bench)

if(EINLOOM_HAS_FINETUNE)
  add_executable(lora-bench lora_bench.cpp)
  einloom_program(lora-bench einloom-finetune)
endif()

add_executable(cache-bench cache_bench.cpp)
einloom_program(cache-bench einloom)

add_executable(growth-bench growth_bench.cpp)
einloom_program(growth-bench einloom)

add_executable(rnn-bench rnn_bench.cpp step_timing.cpp)
einloom_program(rnn-bench einloom)

add_executable(layer-bench layer_bench.cpp step_timing.cpp)
einloom_program(layer-bench einloom)
target_include_directories(layer-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(layer-bench PRIVATE ${EINLOOM_GGML})
