# The conda package. scripts/package builds it. Keep the libraries' versions those of environment.yml and environment-cuda.yml.
context:
  cuda: ${{ env.get("PREFOPT_CUDA_VERSION", default="none") }}
  on_gpu: ${{ cuda != "none" }}
  flavour: ${{ "cuda" ~ (cuda | replace(".", "")) if on_gpu else "cpu" }}

package:
  name: prefopt
  version: 0.1.0

source:
  path: ..

build:
  # A solver takes the highest number that it can install, and so the newest CUDA that the driver runs.
  number: ${{ cuda | replace(".", "") if on_gpu else 0 }}
  string: ${{ flavour }}_h${{ hash }}
  script:
    env:
      PREFOPT_COMMIT: ${{ env.get("PREFOPT_COMMIT", default="") }}
      JOBS: ${{ env.get("CMAKE_BUILD_PARALLEL_LEVEL", default="2") }}
    content:
      - if: on_gpu
        then: CMAKE_ARGS="$CMAKE_ARGS -DPREFOPT_CUDA=ON -DCUDA_TOOLKIT_ROOT_DIR=$(echo "$PREFIX"/targets/*-linux)"
      - cmake -S . -B build-package -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX" -DPREFOPT_COMMIT="$PREFOPT_COMMIT"
      - cmake --build build-package --parallel "$JOBS"
      - cmake --install build-package
      - scripts/lib/install_completions.sh "$PREFIX/bin/prefopt" "$PREFIX"

requirements:
  build:
    - gcc_${{ target_platform }} 14.*
    - gxx_${{ target_platform }} 14.*
    - sysroot_${{ target_platform }} 2.28.*
    - cmake >=3.25
    - ninja
    - if: on_gpu
      then: cuda-nvcc_${{ target_platform }} ${{ cuda }}.*
  host:
    - if: on_gpu
      then:
        - libtorch 2.10.0.* ${{ flavour }}*
        - nccl 2.29.*
        - cuda-version ${{ cuda }}.*
        - cuda-cudart-dev
        - cuda-libraries-dev
        - cuda-nvtx-dev
      else:
        - libtorch 2.10.0.* cpu*
    - cli11 2.*
    - yaml-cpp 0.8.*
    - nlohmann_json 3.12.*
    - libsentencepiece 0.2.*
    - fmt 12.*
    - libhwy 1.*
    - oniguruma 6.9.*
    - libutf8proc 2.*
    - libiconv 1.*
    - libcrc32c 1.*
    - zlib 1.*
    - libcurl 8.*
    - openssl 3.*
    - libparquet 24.*
    - libarrow 24.*
    - libzip 1.*
    - pugixml 1.*
    - xxhash 0.8.*
    - libsodium 1.0.*
    - onednn 3.* omp*
    - llama.cpp 8646.* cpu*
  run:
    - libtorch * ${{ flavour }}*
    - if: on_gpu
      then: __cuda # the driver, without which a solver takes the variant for CPUs
    - onednn * omp* # Loaded while running, so the builder takes it for unused.
    - llvm-openmp
    - ${{ pin_compatible("llama.cpp", upper_bound="x") }} # for ggml, which has no package of its own
    - ${{ pin_compatible("libsentencepiece", upper_bound="x.x.x") }}

tests:
  - script:
      - prefopt --version
      - prefopt --version | grep "^CUDA..${{ cuda }}"
      - prefopt init first
      - prefopt selftest --device cpu --processes 1

about:
  summary: Tunes language models on preferences, with DPO, ORPO and their kin
  license: Apache-2.0
  license_file: LICENSE
