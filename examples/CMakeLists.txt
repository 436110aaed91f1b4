add_executable(byte-transformer byte_transformer.cpp)
einloom_program(byte-transformer einloom)

add_executable(fashion-mnist fashion_mnist.cpp)
einloom_program(fashion-mnist einloom)

add_executable(gpt2 gpt2.cpp)
einloom_program(gpt2 einloom)

add_executable(ggml-splice ggml_splice.cpp)
target_link_libraries(ggml-splice PRIVATE ${EINLOOM_GGML})
einloom_program(ggml-splice einloom)

add_library(ports-command OBJECT ports/command.cpp)
einloom_program(ports-command einloom)

add_executable(resnet ports/resnet.cpp)
einloom_program(resnet "einloom;ports-command")

add_executable(minilm ports/minilm.cpp)
einloom_program(minilm "einloom;ports-command")

find_library(EINLOOM_SNDFILE sndfile)
find_library(EINLOOM_SOXR soxr)
if(EINLOOM_SNDFILE AND EINLOOM_SOXR)
  add_executable(whisper ports/whisper.cpp)
  einloom_program(whisper "einloom;ports-command;${EINLOOM_SNDFILE};${EINLOOM_SOXR}")
else()
  message(STATUS "einloom: no whisper example, which needs libsndfile and soxr")
endif()
