# The PyTorch that `make bench` compares against.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2
  - python=3.12
  - pytorch=2.13.*=cpu_mkl*
