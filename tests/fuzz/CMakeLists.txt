# The ordinary tests run these targets too, on their seeds and a few mutations.
add_library(prefopt_fuzz_targets STATIC targets.cpp entry.cpp)
target_include_directories(prefopt_fuzz_targets PUBLIC ..)
target_link_libraries(prefopt_fuzz_targets PUBLIC prefopt_core)

if(PREFOPT_FUZZ)
  add_executable(fuzzer entry.cpp)
  target_link_libraries(fuzzer PRIVATE prefopt_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)
endif()
