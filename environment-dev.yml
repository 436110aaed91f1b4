# What only the tests and the linters need, on top of environment.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - biome=2.4
  - clang-22=22.1.0  # the built-in headers that clang-tidy parses with
  - clang-tools=22.1.0
  - gtest=1.17
  - mesa-lavapipe=26  # a Vulkan device without a GPU
  - mypy=2.3
  - numpy=2
  - pip=26  # installs the headers of cudnn-frontend
  - pkg-config=0.29
  - ruff=0.16
