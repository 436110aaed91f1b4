# A user's project. The tests copy it out of the checkout, with this file as its CMakeLists.txt.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(EINLOOM_URL)
  include(FetchContent)
  FetchContent_Declare(einloom GIT_REPOSITORY ${EINLOOM_URL} GIT_TAG main)
  FetchContent_MakeAvailable(einloom)
else()
  find_package(einloom 0.1 REQUIRED)
  find_package(ggml REQUIRED)

  add_executable(compute compute.cpp)
  target_link_libraries(compute PRIVATE einloom::capture ggml::ggml)
  target_link_directories(compute PRIVATE ${einloom_LIBRARY_DIRS})

  add_executable(classifier classifier.c)
  target_link_libraries(classifier PRIVATE einloom::ggml-opt ggml::ggml m)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE einloom::einloom)
