# Every dependency is looked for under CMAKE_PREFIX_PATH and in the system's places, so any LibTorch serves, a pip
# torch included.

# For libraries that some distributions ship without a CMake package.
function(prefopt_find_library target header library)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${target}_LIBRARY ${library} REQUIRED)
  add_library(prefopt::${target} UNKNOWN IMPORTED)
  set_target_properties(prefopt::${target} PROPERTIES
    IMPORTED_LOCATION "${${target}_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${${target}_INCLUDE_DIR}")
endfunction()

# The C++ runtime goes ahead of LibTorch: pip's torch exports a std::filesystem::remove_all of its own, which crashes.
# Where the dependencies bring a runtime, that is the one that they need.
find_library(CXX_RUNTIME stdc++ NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
link_libraries($<IF:$<BOOL:${CXX_RUNTIME}>,${CXX_RUNTIME},stdc++>)

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)  # at::parallel_for is inline, and serial without it
find_package(Torch 2.10 REQUIRED)
if(PREFOPT_CUDA AND NOT TARGET torch_cuda)
  message(FATAL_ERROR "PREFOPT_CUDA needs a LibTorch with CUDA, and ${Torch_DIR} has none")
endif()
find_package(CLI11 2.5 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
find_package(hwy 1.1 REQUIRED)
find_package(ZLIB REQUIRED)
if(PREFOPT_CURL)
  find_package(CURL 7.85 REQUIRED)
  prefopt_find_library(curl curl/curl.h curl)  # Its own target takes pkg-config's flags, which split a path at a space.
endif()
if(PREFOPT_CURL OR PREFOPT_TESTS)
  prefopt_find_library(crypto openssl/evp.h crypto)
endif()
if(PREFOPT_PARQUET)
  find_package(Parquet REQUIRED)
endif()
if(PREFOPT_XLSX)
  prefopt_find_library(zip zip.h zip)
  prefopt_find_library(pugixml pugixml.hpp pugixml)
endif()
if(PREFOPT_GGUF)
  prefopt_find_library(ggml gguf.h ggml-base)  # Its own package would also look for every backend's dependencies.
endif()
prefopt_find_library(crc32c crc32c/crc32c.h crc32c)
prefopt_find_library(iconv iconv.h iconv)  # GNU's own. The C library's iconv lets some invalid UTF-8 through.
prefopt_find_library(oniguruma oniguruma.h onig)
prefopt_find_library(sentencepiece sentencepiece_processor.h sentencepiece)
prefopt_find_library(sodium sodium.h sodium)
prefopt_find_library(utf8proc utf8proc.h utf8proc)
prefopt_find_library(xxhash xxhash.h xxhash)

# Optional: without it LibTorch does the GEMMs. Its float32 GEMM is tuned for x86 only.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_library(ONEDNN_LIBRARY dnnl)
endif()
message(STATUS "GEMMs through oneDNN: ${ONEDNN_LIBRARY}")
