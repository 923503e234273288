# The compiler with libFuzzer. scripts/fuzz installs it into .deps/fuzz.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.*
  - compiler-rt=22.*
