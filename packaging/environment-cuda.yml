# What a CUDA build has in place of the LibTorch of environment.yml. scripts/setup --cuda joins the two lists and
# installs them into .deps/env-cuda, with 12.9 in place of 13.0 where the driver needs that.
dependencies:
  - libtorch=2.10.0=cuda130*
  - nccl=2.29.*
  - cuda-nvcc=13.0
  - cuda-cudart-dev=13.0
  - cuda-libraries-dev=13.0
  - cuda-nvtx-dev=13.0
