# The builder of the conda package. scripts/package installs it into .deps/package.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build
