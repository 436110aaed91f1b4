find_package(GTest CONFIG REQUIRED)

# Tests spend their time in the library; optimizing them only slows the build.
add_compile_options(-O0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test-support STATIC ${support_sources})
target_include_directories(test-support PUBLIC .)
target_compile_definitions(test-support PUBLIC
  EINLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}" EINLOOM_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(test-support PUBLIC
  einloom-internal GTest::gtest_main nlohmann_json::nlohmann_json ZLIB::ZLIB ${EINLOOM_GGML})
add_dependencies(test-support einloom-writer)
einloom_unity_build(test-support)

# The ggml graphs that the tests of several folders make.
add_library(test-scenes STATIC inspect/op_families.cpp inspect/scene.cpp)
target_link_libraries(test-scenes PUBLIC test-support)
einloom_unity_build(test-scenes)

# lavapipe is a Vulkan device without a GPU. ggml ignores it unless it is named, and gets some
# matrix products wrong on it with cooperative matrices. The user's own ggml may lack Vulkan.
find_file(EINLOOM_LAVAPIPE lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json PATH_SUFFIXES share/vulkan/icd.d)
if(EINLOOM_LAVAPIPE AND (NOT EINLOOM_LLAMA_CPP OR "ggml-vulkan" IN_LIST GGML_AVAILABLE_BACKENDS))
  set(test_environment
    VK_ICD_FILENAMES=${EINLOOM_LAVAPIPE} GGML_VK_VISIBLE_DEVICES=0 GGML_VK_DISABLE_COOPMAT=1)
endif()

# Each folder is one program, named after it.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders CMakeLists.txt support)
foreach(folder IN LISTS folders)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  einloom_split_subdirectories(sources subdirectories)
  list(FILTER sources EXCLUDE REGEX "/inspect/(op_families|scene)\\.cpp$")
  if(sources)
    add_executable(${folder}-tests ${sources})
    target_link_libraries(${folder}-tests PRIVATE test-scenes)
    einloom_unity_build(${folder}-tests)
    add_test(NAME ${folder} COMMAND ${folder}-tests --gtest_brief=1)
    set_tests_properties(${folder} PROPERTIES ENVIRONMENT "${test_environment}")
  endif()
endforeach()

foreach(subdirectory IN LISTS subdirectories)
  add_subdirectory(${subdirectory})
endforeach()

add_dependencies(headroom-tests einloom-command)
add_dependencies(inspect-tests einloom-command)
add_dependencies(notation-tests notation-cases)
add_dependencies(programs-tests programs)
target_compile_definitions(programs-tests PRIVATE EINLOOM_VERSION="${PROJECT_VERSION}")

if(EINLOOM_HAS_CPU)
  target_compile_definitions(ops-tests PRIVATE EINLOOM_HAS_CPU)
  target_link_libraries(ops-tests PRIVATE hwy::hwy)
  foreach(vectors avx2 baseline)
    add_test(NAME ops-${vectors} COMMAND ops-tests --gtest_brief=1 --gtest_filter=*/cpu)
    set_property(TEST ops-${vectors} APPEND PROPERTY ENVIRONMENT
      EINLOOM_TEST_VECTORS=${vectors} ONEDNN_MAX_CPU_ISA=AVX2)
  endforeach()

  # oneDNN has other kernels for each width of vector, and OpenMP reads its limits only at the start.
  target_compile_definitions(targets-tests PRIVATE EINLOOM_HAS_CPU)
  target_link_libraries(targets-tests PRIVATE hwy::hwy)
  target_compile_options(targets-tests PRIVATE ${OpenMP_CXX_FLAGS})
  foreach(vectors SSE41 AVX AVX2)
    add_test(NAME convolutions-${vectors} COMMAND targets-tests --gtest_filter=Convolutions.*)
    set_property(TEST convolutions-${vectors} PROPERTY ENVIRONMENT ONEDNN_MAX_CPU_ISA=${vectors})
  endforeach()
  foreach(limit OMP_THREAD_LIMIT=2 OMP_DYNAMIC=true OMP_MAX_ACTIVE_LEVELS=0 OMP_MAX_ACTIVE_LEVELS=2)
    add_test(NAME threads-${limit} COMMAND targets-tests --gtest_filter=*TrainAs*)
    set_tests_properties(threads-${limit} PROPERTIES ENVIRONMENT ${limit} TIMEOUT 300)
  endforeach()

  add_test(NAME onednn-runtime COMMAND ${CMAKE_COMMAND} -DDNNL_CPU_RUNTIME=TBB
    -P ${PROJECT_SOURCE_DIR}/cmake/onednn_runtime.cmake)
  set_property(TEST onednn-runtime PROPERTY PASS_REGULAR_EXPRESSION "CMake Error.*TBB")
endif()

# These compile the C that `einloom explain` prints.
find_path(EINLOOM_GGML_HEADERS ggml.h REQUIRED)
add_dependencies(ggml-tests einloom-command ggml-splice notation-cases)
target_compile_definitions(ggml-tests PRIVATE
  EINLOOM_C_COMPILER="${CMAKE_C_COMPILER}" EINLOOM_GGML_HEADERS="${EINLOOM_GGML_HEADERS}")
target_link_libraries(ggml-tests PRIVATE ${CMAKE_DL_LIBS})
target_link_options(ggml-tests PRIVATE LINKER:--export-dynamic-symbol=einloom_host_op)

add_dependencies(page-tests einloom-command)
target_compile_definitions(page-tests PRIVATE EINLOOM_DOT="${EINLOOM_DOT}")
# Its browser tests are listed apart, so that ctest shows when they were skipped.
set_property(TEST page APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-Browser.*)
add_test(NAME page-browser COMMAND page-tests --gtest_filter=Browser.*)
set_tests_properties(page-browser PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

# These build the folders that they export.
target_compile_definitions(export-tests PRIVATE
  EINLOOM_CMAKE="${CMAKE_COMMAND}" EINLOOM_GGML_HEADERS="${EINLOOM_GGML_HEADERS}")
