# The kernels, on raw pointers and with no LibTorch header.
if(PREFOPT_CUDA)
  file(GLOB kernel_sources CONFIGURE_DEPENDS *.cu)
  add_library(prefopt_cuda STATIC ${kernel_sources})
  # CMake knows nvcc's C++20 only from 3.25.2, and Debian 12 has 3.25.1.
  set_target_properties(prefopt_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
  target_compile_options(prefopt_cuda PRIVATE -lineinfo)
else()
  add_library(prefopt_cuda STATIC absent.cpp)
endif()
target_include_directories(prefopt_cuda PUBLIC .. ../lib)
