cmake_minimum_required(VERSION 3.25)
project(prefopt VERSION 0.1.0 LANGUAGES C CXX)

option(PREFOPT_CUDA "Build the GPU path; needs nvcc and a LibTorch with CUDA" OFF)
option(PREFOPT_CURL "Fetch models from the hub; without it, only folders and the cache serve" ON)
option(PREFOPT_PARQUET "Read Parquet and Arrow files; needs Apache Arrow" ON)
option(PREFOPT_XLSX "Read Excel workbooks; needs libzip and pugixml" ON)
option(PREFOPT_GGUF "Export GGUF files; needs ggml" ON)
option(PREFOPT_FUZZ "Instrument for libFuzzer and build the fuzzer; needs Clang" OFF)
option(PREFOPT_TESTS "Build the tests; needs Catch2 3" OFF)
option(PREFOPT_UNITY "Compile each folder as one translation unit" ON)
option(PREFOPT_WERROR "Treat compiler warnings as errors" OFF)
set(PREFOPT_COMMIT "" CACHE STRING "What --version names, where the sources are no git checkout")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The hot loops are in the kernels and in LibTorch; -O3 elsewhere only slows the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

if(PREFOPT_CUDA)
  # Machine code for the A100 and the H100, and PTX for later GPUs.
  set(TORCH_CUDA_ARCH_LIST "8.0;9.0+PTX" CACHE STRING "The GPUs to compile kernels for")
else()
  set(TORCH_CUDA_ARCH_LIST 8.0)  # Nothing is compiled for it, but a LibTorch with CUDA would look for a GPU to ask.
endif()
include(cmake/Dependencies.cmake)
include(cmake/UnityGroups.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${PREFOPT_WERROR}>:-Werror>>")
# GCC guesses that any function which takes a temporary and returns a reference dangles; look-ups by name do not.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-dangling-reference>)
if(PREFOPT_FUZZ)
  add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
endif()
add_subdirectory(cuda)
add_subdirectory(lib)

file(GLOB app_sources CONFIGURE_DEPENDS app/*.cpp)
# Do not lower its optimisation to save build time. The linker keeps the first copy of each inline function, such as
# the JSON library's, so the whole program would run the slow copies.
add_executable(prefopt ${app_sources})
target_link_libraries(prefopt PRIVATE prefopt_lib CLI11::CLI11)
prefopt_group_by_folder(prefopt)

add_custom_target(commit BYPRODUCTS commit.h COMMENT "Re-checking the commit" VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DCOMMIT=${PREFOPT_COMMIT} -DOUTPUT=${PROJECT_BINARY_DIR}/commit.h
    -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake)
add_dependencies(prefopt commit)
set_source_files_properties(app/version.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}
  COMPILE_DEFINITIONS PREFOPT_CUDA_VERSION="$<IF:$<BOOL:${PREFOPT_CUDA}>,${CMAKE_CUDA_COMPILER_VERSION},none>")

# It finds its libraries in the lib/ beside its bin/, as in a conda environment, and else where they were at the build.
# It is installed as a copy: for install(TARGETS), CMake pads that path with an empty entry, the working directory.
set_target_properties(prefopt PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
install(PROGRAMS $<TARGET_FILE:prefopt> TYPE BIN)

if(PREFOPT_TESTS OR PREFOPT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(PREFOPT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
