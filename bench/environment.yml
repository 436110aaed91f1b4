# The PyTorch that `make bench` compares against.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2
  - python=3.12
  - pytorch=2.13.*=cpu_mkl*
  - timm=1.0  # this and transformers have the originals of examples/ports/
  - transformers=5
