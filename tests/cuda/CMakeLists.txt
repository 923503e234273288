# The shipped kernel sources, compiled for the host and sanitized. Being objects of the program itself, they take the
# place of prefopt_cuda, so that the library's whole GPU path runs through them.
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/*.cu)
set(emulated_sources "")
foreach(kernel ${kernel_sources})
  cmake_path(GET kernel STEM name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"cuda/${name}.cu\"  // NOLINT(bugprone-suspicious-include)\n")
  list(APPEND emulated_sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_library(prefopt_emulated OBJECT ${emulated_sources})
target_include_directories(prefopt_emulated PRIVATE .. ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(prefopt_emulated SYSTEM PRIVATE ${TORCH_INCLUDE_DIRS})
target_compile_definitions(prefopt_emulated PRIVATE PREFOPT_EMULATE_CUDA)
target_compile_options(prefopt_emulated PRIVATE -O1 -g1 ${sanitizers})

# The emulator itself jumps between stacks, which the sanitizers must not see.
add_library(prefopt_emulator OBJECT emulator.cpp emulated_streams.cpp)
target_include_directories(prefopt_emulator PRIVATE ..)
target_include_directories(prefopt_emulator SYSTEM PRIVATE ${TORCH_INCLUDE_DIRS})

prefopt_add_tests(cuda_tests prefopt_lib *_test.cpp *_stand_ins.cpp meter.cpp)
target_compile_options(cuda_tests PRIVATE -include ${PROJECT_SOURCE_DIR}/tests/support/libtorch.h)
target_link_libraries(cuda_tests PRIVATE prefopt_emulated prefopt_emulator)
target_link_options(cuda_tests PRIVATE ${sanitizers})
