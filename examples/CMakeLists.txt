add_executable(byte-transformer byte_transformer.cpp)
einloom_program(byte-transformer)

add_executable(fashion-mnist fashion_mnist.cpp)
einloom_program(fashion-mnist)
