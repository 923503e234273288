find_package(Catch2 3 REQUIRED)

# Two programs, so that the tests which need no LibTorch compile without it.
function(prefopt_add_tests name library)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library} prefopt_test_support Catch2::Catch2WithMain)
  target_compile_options(${name} PRIVATE -O0)  # The shipped code is optimised; the checks around it need not be.
  target_precompile_headers(${name} PRIVATE <nlohmann/json.hpp> <fmt/format.h> <catch2/catch_test_macros.hpp>
    <catch2/generators/catch_generators.hpp> <catch2/matchers/catch_matchers_string.hpp>)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800)
endfunction()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(prefopt_test_support STATIC ${support_sources})
target_include_directories(prefopt_test_support PUBLIC .)
target_link_libraries(prefopt_test_support PUBLIC prefopt_core Catch2::Catch2 ZLIB::ZLIB)
target_compile_options(prefopt_test_support PRIVATE -O0)
target_compile_definitions(prefopt_test_support PRIVATE PREFOPT_BINARY="$<TARGET_FILE:prefopt>")

prefopt_add_tests(core_tests prefopt_core base config hub text data formats report e2e)
target_link_libraries(core_tests PRIVATE prefopt_fuzz_targets)
target_compile_definitions(core_tests PRIVATE PREFOPT_PARQUET=$<BOOL:${PREFOPT_PARQUET}>)
add_dependencies(core_tests prefopt)
prefopt_add_tests(tensor_tests prefopt_lib device ops weights model objective optim dist privacy infer train)
add_dependencies(tensor_tests prefopt)
target_precompile_headers(tensor_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/libtorch.h)

# They need the sanitizers' libraries, and cannot share a process with a real GPU.
if(NOT PREFOPT_CUDA)
  add_subdirectory(cuda)
endif()

foreach(name setup full_disk launchers slurm tutorial completion install)
  add_test(NAME ${name}_tests COMMAND bash tests/scripts/${name}_test.sh WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name}_tests PROPERTIES
    ENVIRONMENT PREFOPT_BINARY=$<TARGET_FILE:prefopt> SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
