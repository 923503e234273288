# The interpreter for the parity suite and the benchmarks; tests/parity/requirements.txt lists their packages.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
