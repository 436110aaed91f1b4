# The second compiler, for `make sanitize`, `make sanitize-threads` and `make fuzz`. It goes into a
# prefix of its own, since it brings a linker and a C library that g++ should not find.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1  # the sanitizers and libFuzzer
  - lld=22.1
  - llvm-tools=22.1  # llvm-symbolizer, which names the frames of a report
