# A project of its own, without einloom. WHISPER is the folder that `whisper export` wrote.
cmake_minimum_required(VERSION 3.20)
project(transcribe LANGUAGES C CXX)

set(WHISPER "" CACHE PATH "The exported model")
add_subdirectory(${WHISPER} whisper)

find_package(nlohmann_json REQUIRED)
find_library(SNDFILE sndfile REQUIRED)
find_library(SOXR soxr REQUIRED)
find_path(AUDIO_HEADERS soxr.h REQUIRED)

add_executable(transcribe transcribe.cpp)
target_compile_features(transcribe PRIVATE cxx_std_20)
target_include_directories(transcribe SYSTEM PRIVATE ${AUDIO_HEADERS})
target_link_libraries(transcribe PRIVATE whisper nlohmann_json::nlohmann_json ${SNDFILE} ${SOXR})
