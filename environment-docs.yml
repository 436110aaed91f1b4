# What `make docs` needs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - breathe=4.36  # puts Doxygen's results into Sphinx
  - doxygen=1.13
  - furo=2024.8
  - myst-parser=5
  - python=3.11
  - sphinx=8.2
