# Read by llama.cpp's build inside llama-cpp-python, which forces the option on. That library takes
# as long to compile as all the rest, and einloom does not use it.
set(LLAMA_BUILD_COMMON OFF)
