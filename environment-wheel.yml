# What `make wheel` needs. packaging/wheel/downloads.txt adds llama.cpp and oneDNN.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - _openmp_mutex=4.5=*llvm  # the OpenMP runtime of environment.yml
  - auditwheel=6.6
  - ccache=4.14
  - cli11=2.7
  - cmake=4.4
  - elfutils=0.194
  - fmt=12.2
  - graphviz=14.1
  - gxx_impl_linux-64=12.4  # a newer one needs a newer libstdc++ than manylinux_2_35 has
  - libhwy=1.4
  - libsqlite=3.53.4=h0c1763c_0  # the build without ICU, which would double the wheel
  - ninja=1.13
  - nlohmann_json=3.12
  - patchelf=0.17
  - pip=26
  - python=3.11
  - scikit-build-core=1.1
  - sysroot_linux-64=2.28
  - wheel=0.48
  - xxhash=0.8
  - zlib=1.3
  - zstd=1.5
