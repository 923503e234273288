function(prefopt_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# The folders that need no LibTorch, and so compile quickly.
prefopt_sources(core_sources base config data formats judge tools report)
if(PREFOPT_CURL)
  list(FILTER core_sources EXCLUDE REGEX "/http_absent\\.cpp$")
else()
  list(FILTER core_sources EXCLUDE REGEX "/(http_curl|etag_openssl)\\.cpp$")
endif()
if(PREFOPT_PARQUET)
  list(FILTER core_sources EXCLUDE REGEX "/arrow_absent\\.cpp$")
else()
  list(FILTER core_sources EXCLUDE REGEX "/arrow_records\\.cpp$")
endif()
if(PREFOPT_XLSX)
  list(FILTER core_sources EXCLUDE REGEX "/workbook_absent\\.cpp$")
else()
  list(FILTER core_sources EXCLUDE REGEX "/workbook_records\\.cpp$")
endif()
file(GLOB_RECURSE tokenising_sources CONFIGURE_DEPENDS base/* data/*)
add_custom_command(OUTPUT tokenising_version.h DEPENDS ${tokenising_sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${tokenising_sources}" -DOUTPUT=tokenising_version.h
    -P ${PROJECT_SOURCE_DIR}/cmake/TokenisingVersion.cmake)
file(GLOB embedded RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
  data/text/chatml.jinja report/pages/page.css saved/gguf/helpers.gotmpl ../app/completion/* ../configs/quickstart.yaml ../configs/data/*)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_paths)
add_custom_command(OUTPUT embedded.cpp DEPENDS ${embedded_paths} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}" -DOUTPUT=embedded.cpp
    -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
add_library(prefopt_core STATIC ${core_sources} embedded.cpp tokenising_version.h)
target_include_directories(prefopt_core PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(prefopt_core PUBLIC PREFOPT_VERSION="${PROJECT_VERSION}")
target_link_libraries(prefopt_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp Threads::Threads
  PRIVATE $<$<BOOL:${PREFOPT_CURL}>:prefopt::curl> $<$<BOOL:${PREFOPT_CURL}>:prefopt::crypto>
    $<$<BOOL:${PREFOPT_PARQUET}>:Parquet::parquet_shared>
    $<$<BOOL:${PREFOPT_XLSX}>:prefopt::zip> $<$<BOOL:${PREFOPT_XLSX}>:prefopt::pugixml>
    prefopt::iconv prefopt::crc32c
    ZLIB::ZLIB prefopt::xxhash prefopt::oniguruma prefopt::sentencepiece prefopt::sodium prefopt::utf8proc)
target_precompile_headers(prefopt_core PRIVATE <nlohmann/json.hpp> <fmt/format.h> <fmt/ranges.h>)
prefopt_group_by_folder(prefopt_core)
set_source_files_properties(base/crypto/hash_avx2.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(base/crypto/hash_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

# The vector kernels. Highway compiles each for several instruction sets, less those that would add nothing.
prefopt_sources(kernel_sources model/ops/cpu)
list(FILTER kernel_sources EXCLUDE REGEX "/(attention_piece|gemm|runtime)\\.cpp$")
add_library(prefopt_kernels STATIC ${kernel_sources})
target_include_directories(prefopt_kernels PUBLIC .)
target_link_libraries(prefopt_kernels PUBLIC hwy::hwy)
target_compile_definitions(prefopt_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1)|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

prefopt_sources(tensor_sources model train saved run commands)
list(REMOVE_ITEM tensor_sources ${kernel_sources})
if(PREFOPT_CUDA)
  list(FILTER tensor_sources EXCLUDE REGEX "/(gpu|nccl)_absent\\.cpp$")
else()
  list(FILTER tensor_sources EXCLUDE REGEX "/(gpu|nccl)_cuda\\.cpp$")
endif()
if(PREFOPT_GGUF)
  list(FILTER tensor_sources EXCLUDE REGEX "/file_absent\\.cpp$")
else()
  list(FILTER tensor_sources EXCLUDE REGEX "/file_ggml\\.cpp$")
endif()
add_library(prefopt_lib STATIC ${tensor_sources})
prefopt_group_by_folder(prefopt_lib)
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT stand-ins/gloo/${header}.h CONTENT "#include \"train/dist/gloo_declarations.h\"\n")
endforeach()
target_include_directories(prefopt_lib PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/stand-ins)
target_link_libraries(prefopt_lib PUBLIC prefopt_core prefopt_kernels prefopt_cuda torch OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_link_libraries(prefopt_lib PRIVATE $<$<BOOL:${PREFOPT_GGUF}>:prefopt::ggml>)
if(NOT OpenMP_CXX_LIBRARIES)  # CMake finds none where the compiler's path has a space.
  target_link_options(prefopt_lib PUBLIC ${OpenMP_CXX_FLAGS})
endif()
if(PREFOPT_CUDA)
  target_link_libraries(prefopt_lib PUBLIC ${TORCH_LIBRARIES})
  # LibTorch links NCCL itself, and its header for it includes NCCL's. A pip torch has that beside it.
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
  target_include_directories(prefopt_lib SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
target_precompile_headers(prefopt_lib PRIVATE
  <ATen/core/Tensor.h> <ATen/TensorOperators.h> <nlohmann/json.hpp> <fmt/format.h>)
set_source_files_properties(model/ops/cpu/gemm.cpp PROPERTIES
  COMPILE_DEFINITIONS PREFOPT_ONEDNN_LIBRARY="$<$<BOOL:${ONEDNN_LIBRARY}>:${ONEDNN_LIBRARY}>"
  SKIP_PRECOMPILE_HEADERS ON)
