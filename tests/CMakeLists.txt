find_package(Catch2 3.8 REQUIRED)
include(Catch)

# CTest runs each case as a process of its own, one on each core, with the case's tags as its labels. So idle threads
# must not spin.
set(test_environment OMP_WAIT_POLICY=passive)

# prefopt_add_tests(NAME LIBRARY SOURCES...), where a source may be a pattern
function(prefopt_add_tests name library)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library} prefopt_test_support Catch2::Catch2WithMain)
  target_compile_options(${name} PRIVATE -O0)  # The shipped code is optimised; the checks around it need not be.
  prefopt_group_by_folder(${name})
  add_dependencies(${name} prefopt)
  catch_discover_tests(${name} TEST_PREFIX "${name}: " WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ADD_TAGS_AS_LABELS
    PROPERTIES TIMEOUT 600 ENVIRONMENT ${test_environment})
endfunction()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(prefopt_test_support STATIC ${support_sources})
target_include_directories(prefopt_test_support PUBLIC .)
target_link_libraries(prefopt_test_support PUBLIC prefopt_core Catch2::Catch2 ZLIB::ZLIB util prefopt::crypto)
# Alone, so that only the programs which use the mock need OpenSSL.
set_source_files_properties(support/mock_hub.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(prefopt_test_support PRIVATE -O0)
target_compile_definitions(prefopt_test_support PRIVATE PREFOPT_BINARY="$<TARGET_FILE:prefopt>")
prefopt_group_by_folder(prefopt_test_support)

set(common_headers <nlohmann/json.hpp> <fmt/format.h> <catch2/catch_test_macros.hpp>
  <catch2/generators/catch_generators.hpp> <catch2/matchers/catch_matchers_string.hpp>)

# The parts that need no LibTorch.
set(folders base config hub text data batch formats judge tools report)
list(TRANSFORM folders APPEND /*.cpp)
prefopt_add_tests(core_tests prefopt_core ${folders})
target_link_libraries(core_tests PRIVATE prefopt_fuzz_targets)
target_compile_definitions(core_tests PRIVATE PREFOPT_PARQUET=$<BOOL:${PREFOPT_PARQUET}> PREFOPT_XLSX=$<BOOL:${PREFOPT_XLSX}>)
target_precompile_headers(core_tests PRIVATE ${common_headers})

set(folders device ops weights model objective optim dist privacy infer train selftest)
list(TRANSFORM folders APPEND /*.cpp)
prefopt_add_tests(tensor_tests prefopt_lib ${folders})
target_precompile_headers(tensor_tests PRIVATE ${common_headers} ${CMAKE_CURRENT_SOURCE_DIR}/support/libtorch.h)

# The binary, as a user runs it.
prefopt_add_tests(e2e_tests prefopt_core e2e/*.cpp)
find_program(LLAMA_CPP llama-completion)
target_compile_definitions(e2e_tests PRIVATE PREFOPT_GGUF=$<BOOL:${PREFOPT_GGUF}> PREFOPT_LLAMA_CPP="${LLAMA_CPP}")

# They need the sanitizers' libraries, and cannot share a process with a real GPU.
if(NOT PREFOPT_CUDA)
  add_subdirectory(cuda)
endif()

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} scripts/*_test.sh)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  add_test(NAME ${name}s COMMAND bash ${script} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name}s PROPERTIES
    ENVIRONMENT "PREFOPT_BINARY=$<TARGET_FILE:prefopt>;${test_environment}" SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
