# Everything that building and testing prefopt needs. scripts/setup installs it into .deps/env.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cpu*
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
  - libcurl=8.*
  - openssl=3.*
  - libparquet=24.*
  - xxhash=0.8.*
  - libsodium=1.0.*
  - onednn=3.*=omp*
  - llama.cpp=8646=cpu*
  - gxx=14.*
  - cmake>=3.25
  - ninja
  - ccache
