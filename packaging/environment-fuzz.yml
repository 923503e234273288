# The compiler with libFuzzer. scripts/dev/fuzz installs it into .deps/fuzz.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.*
  - compiler-rt=22.*
