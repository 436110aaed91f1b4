# rattler-build build --recipe packaging/conda --channel conda-forge --output-dir build/conda
package:
  name: einloom
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  python:
    version_independent: true  # nothing binds to its ABI
  script:
    - >-
      cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_CXX_FLAGS_RELEASE= -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DEINLOOM_CUDA=OFF -DEINLOOM_TESTS=OFF -DEINLOOM_REMEMBER_PATHS=OFF
    - cmake --build build --parallel "$CPU_COUNT" --target einloom-installed
    - cmake --install build
    - cp -r python/. "$SP_DIR"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.25
    - ninja
  host:
    - cli11 2.7.*
    - elfutils 0.194.*
    - fmt 12.2.*
    - libhwy 1.4.*
    - libsqlite 3.*
    - llama.cpp 9222.* cpu*
    - nlohmann_json 3.12.*
    - onednn 3.13.* omp*
    - openmpi 5.0.*
    - python 3.11.*
    - xxhash 0.8.*
    - zlib 1.3.*
    - zstd 1.5.*
  run:
    - graphviz
    - httpx
    - huggingface_hub >=1.1,<2
    - jinja2 >=3.1.6,<4
    - llama.cpp 9222.*  # any of its builds, so that users choose ggml's back ends
    - numpy >=1.26
    - onednn >=3.13,<4 omp*
    - python >=3.10
    - python-duckdb >=1.5,<2
    - safetensors >=0.4
  run_exports:
    - ${{ pin_subpackage("einloom", upper_bound="x") }}
  ignore_run_exports:
    by_name: [xxhash]  # compiled in
    from_package: [python]

tests:
  - requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - cmake >=3.25
        - ninja
      run:
        - llama.cpp 9222.* cpu*
    files:
      source:
        - tests/ggml_opt/subjects/classifier.c
        - tests/package/consumer/
    script:
      - einloom --version | grep "cpu mpi finetune"
      - cp tests/ggml_opt/subjects/classifier.c tests/package/consumer/*.cpp .
      - cp tests/package/consumer/project.cmake CMakeLists.txt
      - cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX"
      - cmake --build build
      - test "$(build/train cpu)" = "2.000 -3.000 1"
      - einloom record -o run.einloom -- build/compute
      - einloom check run.einloom
      - einloom view run.einloom -o run.html
      - python -c "import einloom; assert einloom.Capture('run.einloom').nodes(0)[1].numpy()[7] == 49"

about:
  summary: Write, train and debug models on ggml
  license: MIT
  license_file: LICENSE
