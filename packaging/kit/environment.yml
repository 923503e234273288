# What builds the GPU kit: a CUDA build's packages less LibTorch, NCCL, oneDNN, libcurl and Arrow, with a Python for
# requirements.txt. scripts/gpu-pack installs it into .deps/kit.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - cuda-nvcc=13.0
  - cuda-cudart-dev=13.0
  - cuda-libraries-dev=13.0
  - cuda-nvtx-dev=13.0
  - cli11=2.*
  - yaml-cpp=0.8.*
  - nlohmann_json=3.12.*
  - libsentencepiece=0.2.*
  - fmt=12.*
  - catch2=3.*
  - libhwy=1.*
  - oniguruma=6.9.*
  - libutf8proc=2.*
  - libiconv=1.*
  - libcrc32c=1.*
  - zlib=1.*
  - xxhash=0.8.*
  - libsodium=1.0.*
  - gxx=14.*
  - sysroot_linux-64=2.28 # the oldest C library that pip's torch runs on
  - cmake>=3.25
  - ninja
  - ccache
  - patchelf
