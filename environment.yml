# What the library, the command and the examples need. Tests and lint add environment-dev.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cli11=2.7
  - cmake=4.4
  - elfutils=0.194
  - fmt=12.2
  - huggingface_hub=1  # downloads a model that is named on Hugging Face
  - jinja2=3.1.6  # renders chat templates
  - graphviz=14.1  # lays out the page of `einloom view`
  - libhwy=1.4
  - libsndfile=1.2  # reads audio files for the Whisper example
  - libsqlite=3.54
  - llama.cpp=9222=cpu*  # ggml 0.12.0, with its CPU, BLAS and Vulkan back ends
  - ninja=1.13
  - nlohmann_json=3.12
  - onednn=3.13.*=omp*
  - openmpi=5.0
  - python=3.11  # or micromamba keeps the newest, for which environment-dev.yml may have no builds
  - python-duckdb=1.5  # reads CSV and Parquet
  - soxr=0.1  # resamples audio for the Whisper example
  - xxhash=0.8
  - zlib=1.3
  - zstd=1.5
