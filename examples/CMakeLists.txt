add_executable(byte-transformer byte_transformer.cpp)
einloom_program(byte-transformer einloom)

add_executable(fashion-mnist fashion_mnist.cpp)
einloom_program(fashion-mnist einloom)

add_executable(gpt2 gpt2.cpp)
einloom_program(gpt2 einloom)

add_executable(ggml-splice ggml_splice.cpp)
target_link_libraries(ggml-splice PRIVATE ${EINLOOM_GGML})
einloom_program(ggml-splice einloom)
