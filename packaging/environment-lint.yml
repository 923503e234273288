# The format and lint tools. scripts/lint installs them into .deps/lint.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.*
  - clang=22.*
  - shellcheck=0.11.*
  - ruff=0.16.*
  - mypy=2.*
