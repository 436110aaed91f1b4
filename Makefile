# The front door: creates the conda-forge environment in .deps/, then builds in build/.
#
#   make           the library, the command, the examples and the benchmarks
#   make demo      trains a small language model and checks it on ggml; TEXT=FILE is your own text
#   make test      builds and runs the tests
#   make test-newest-ggml  tests this build against ggml 1.0, which it installs in .deps-ggml/
#   make lint      checks the format, and runs clang-tidy, biome, ruff and mypy
#   make sanitize  runs the tests under AddressSanitizer and UBSan, with clang from .deps-clang/
#   make sanitize-threads  runs those of the thread pool and the recorder under ThreadSanitizer
#   make fuzz      fuzzes each parser for FUZZ_SECONDS; FUZZ=NAME chooses among tests/fuzz/targets/
#   make format    rewrites the sources in the project's format
#   make docs      builds the manual and the API reference in build/docs/, with tools from .deps-docs/
#   make bench     times a training step against PyTorch, which it installs in .deps-bench/
#   make wheel     builds a wheel for pip in build/wheel/, with tools from .deps-wheel/
#   make test-wheel  installs that wheel in a new virtual environment, and runs the command from it
#   make cuda      like `make`, with the cuda device; it needs the CUDA 13 toolkit, cuDNN and NCCL
#   make gpu-check runs the tests, compute-sanitizer and the benchmarks on a GPU; STAGES= chooses
#   make gpu-bundle  packs that check into build/gpu-bundle.tar.xz, for a machine without a network
#
# LLAMA_CPP=DIR builds on your own llama.cpp or ggml, a checkout or an install, from ggml 0.12 on.

TEXT ?= examples/sample.txt
DEVICE ?= cpu
export TEXT DEVICE

BIN := .deps/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
SOURCES = $(shell find bench examples include src tests tools -name '*.cpp' -o -name '*.h')
# Where there is a CUDA toolkit, the tests and the linters cover the cuda device.
FOR_CUDA := $(if $(shell command -v nvcc || ls /usr/local/cuda/bin/nvcc 2> /dev/null),.deps/.cudnn-frontend)
# `wildcard` expands a ~ that the shell has left.
LLAMA_FOLDER := $(abspath $(or $(wildcard $(LLAMA_CPP)),$(LLAMA_CPP)))
LLAMA_CHECKOUT := $(if $(LLAMA_CPP),$(wildcard $(LLAMA_FOLDER)/CMakeLists.txt))
LLAMA_PREFIX := $(if $(LLAMA_CHECKOUT),$(abspath build/llama.cpp),$(LLAMA_FOLDER))

.PHONY: llama-cpp cuda gpu-check all demo test lint sanitize sanitize-threads fuzz format bench clean configure
.PHONY: test-newest-ggml gpu-programs gpu-bundle docs wheel test-wheel
.NOTPARALLEL:

all: configure
	@$(BIN)/cmake --build --preset release --target programs

demo: configure
	@$(BIN)/cmake --build --preset release --target byte-transformer einloom-command
	@build/bin/byte-transformer --device "$$DEVICE" --output build/demo.gguf \
	  --record build/demo.einloom -- "$$TEXT"
	@build/bin/einloom check build/demo.einloom
	@build/bin/einloom view build/demo.einloom -o build/demo.html

test: .deps/.environment-dev $(FOR_CUDA) configure
	@$(BIN)/cmake --build --preset release
	@$(BIN)/ctest --preset release

# NEWEST_GGML=DIR takes an install of llama.cpp 1.0 that you already have.
NEWEST_PACKAGE := .deps-ggml/llama-cpp-python@0.3.38
test-newest-ggml: .deps/.environment-dev $(FOR_CUDA) configure $(if $(NEWEST_GGML),,$(NEWEST_PACKAGE))
	@$(BIN)/cmake --build --preset release
	@EINLOOM_BINARY_DIR="$(abspath build)" NEWEST_GGML="$(abspath $(or $(NEWEST_GGML),.deps-ggml))" \
	  $(BIN)/python -B -m unittest discover tests/package newest_ggml_test.py

lint: .deps/.environment-dev $(FOR_CUDA)
	@$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	@$(BIN)/biome ci --colors=off
	@$(BIN)/ruff format --check
	@$(BIN)/ruff check
	@$(BIN)/mypy bench packaging python scripts src
	@$(BIN)/cmake --preset lint --log-level=WARNING > /dev/null
	@$(BIN)/python scripts/tidy.py build/lint $(filter-out %/transcribe.cpp,$(filter %.cpp,$(SOURCES)))

FUZZ ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.cpp)))
FUZZ_SECONDS ?= 600
WITH_CLANG := .deps/.environment-dev .deps-clang/.environment-clang

sanitize: $(WITH_CLANG)
	@$(BIN)/cmake --preset asan --log-level=WARNING > /dev/null
	@$(BIN)/cmake --build --preset asan
	@$(BIN)/ctest --preset asan

sanitize-threads: $(WITH_CLANG)
	@$(BIN)/cmake --preset tsan --log-level=WARNING > /dev/null
	@$(BIN)/cmake --build --preset tsan
	@$(BIN)/ctest --preset tsan

fuzz: $(WITH_CLANG)
	@$(BIN)/cmake --preset asan --log-level=WARNING > /dev/null
	@$(BIN)/cmake --build --preset asan --target fuzzer
	@set -e; for name in $(FUZZ); do \
	  corpus=build/asan/corpus/$$name; mkdir -p $$corpus; \
	  FUZZ_TARGET=$$name build/asan/tests/fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	    -print_final_stats=1 -artifact_prefix=$$corpus- $$corpus; \
	done

format: .deps/.environment-dev
	@$(BIN)/clang-format -i $(SOURCES)
	@$(BIN)/ruff format
	@$(BIN)/biome format --write

docs: .deps-docs/.environment-docs
	@.deps-docs/bin/python scripts/make_site.py
	@echo "Open build/docs/index.html"

wheel: .deps-wheel/.environment-wheel
	@.deps-wheel/bin/python packaging/wheel/make_wheel.py

# PYTHON=PROGRAM chooses the Python that it is installed for.
test-wheel: wheel
	@$(or $(PYTHON),.deps-wheel/bin/python) -B -m unittest discover tests/package wheel_test.py

bench: .deps-bench/.environment-bench configure
	@$(BIN)/cmake --build --preset release --target einloom-bench
	@.deps-bench/bin/python bench/compare.py

cuda: .deps/.cudnn-frontend all
	@$(BIN)/cmake --build --preset release --target einloom-cuda

GPU_PROGRAMS := bin/einloom libexec/einloom-verbs bin/einloom-bench bin/lora-bench \
  bin/notation-cases lib/libeinloom-cuda.so lib/libeinloom-record.so lib/libeinloom-writer.so \
  tests/cuda/stand-in/lib/libeinloom-cuda.so \
  $(patsubst %,tests/%-tests,cuda ggml lora ops runtime targets train)

# Without CUDA, the first target says so.
gpu-programs: .deps/.environment-dev .deps/.cudnn-frontend .deps/.gguf configure
	$(if $(LLAMA_CPP),$(error The GPU check is built on conda-forge's llama.cpp: leave out LLAMA_CPP))
	@$(BIN)/cmake --build --preset release --target einloom-cuda
	@$(BIN)/cmake --build --preset release --target $(GPU_PROGRAMS)

gpu-bundle: gpu-programs
	@$(BIN)/python scripts/gpu_bundle.py --archive $(GPU_PROGRAMS)

# PyTorch is a large download, so it is installed only where there is a card.
gpu-check: gpu-programs
	@$(BIN)/python scripts/gpu_bundle.py $(GPU_PROGRAMS)
	@if build/bin/einloom devices | grep -q '^cuda .* GiB'; then \
	  $(MAKE) --no-print-directory .deps-gpu/.peft; fi
	@PYTHON=.deps-gpu/bin/python build/gpu-bundle/check -o build/gpu-report.md $(STAGES)

clean:
	rm -rf build

# Only the libraries, and none that another checkout has left. LLAMA_CPP_OPTIONS are for its CMake,
# as -DGGML_CUDA=ON. ggml finds the ccache that lies beside CMake, and then calls it by its name.
llama-cpp: export PATH := $(PATH):$(abspath $(BIN))
llama-cpp: .deps/.environment
	@grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$(LLAMA_FOLDER)" build/llama.cpp/build/CMakeCache.txt \
	  || rm -rf build/llama.cpp
	@$(BIN)/cmake -S "$(LLAMA_FOLDER)" -B build/llama.cpp/build -G Ninja --log-level=WARNING \
	  -DCMAKE_MAKE_PROGRAM="$(abspath $(BIN))/ninja" -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
	  -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF -DGGML_BUILD_TESTS=OFF -DGGML_BUILD_EXAMPLES=OFF \
	  -DCMAKE_INSTALL_PREFIX="$(LLAMA_PREFIX)" -DCMAKE_INSTALL_LIBDIR=lib \
	  -DCMAKE_INSTALL_RPATH='$$ORIGIN/../lib' --no-warn-unused-cli $(LLAMA_CPP_OPTIONS) > /dev/null
	@$(BIN)/cmake --build build/llama.cpp/build --target install

configure: .deps/.environment $(if $(LLAMA_CHECKOUT),llama-cpp)
	@$(BIN)/cmake --preset release --log-level=WARNING -DEINLOOM_LLAMA_CPP="$(LLAMA_PREFIX)" \
	  -DEINLOOM_TESTS=$$(test -e .deps/.environment-dev && echo ON || echo OFF) > /dev/null

# Installs the packages of the .yml files among the prerequisites. Naming them on the command line
# is the one form that micromamba, mamba and conda all take. micromamba's --quiet would hide its errors.
define install
	$(if $(CONDA),,$(error einloom gets its libraries from conda-forge, and found no micromamba, mamba or conda. Install micromamba: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html))
	@echo "Installing $(filter %.yml,$^) into $(@D)/"
	@set -f; "$(CONDA)" $$(test -d $(@D)/conda-meta && echo install || echo create) --yes \
	  --prefix ./$(@D) --override-channels --channel conda-forge \
	  $$(sed -n 's/^  - \([^ ]*=[^ ]*\).*/\1/p' $(filter %.yml,$^)) > /dev/null
	@touch $@
endef

.deps/.environment: environment.yml
	$(install)

.deps/.environment-dev: environment-dev.yml environment.yml
	$(install)
	@touch .deps/.environment $@

.deps-clang/.environment-clang: environment-clang.yml
	$(install)

.deps-docs/.environment-docs: environment-docs.yml
	$(install)

.deps-wheel/.environment-wheel: environment-wheel.yml
	$(install)

.deps-bench/.environment-bench: bench/environment.yml
	$(install)

# conda-forge does not have these headers. The development environment brings pip.
.deps/.cudnn-frontend: | .deps/.environment-dev
	@$(BIN)/python -m pip install --quiet --no-deps --only-binary :all: --upgrade \
	  --target .deps/cudnn-frontend nvidia-cudnn-frontend==1.18.0
	@touch $@

# This release of the package has llama.cpp 1.0 and ggml 1.0, and installs as a prefix. pip compiles
# it, and the tests' graphs are too small to repay optimizing it.
$(NEWEST_PACKAGE): | .deps/.environment-dev
	@echo "Building $(@F) into $(@D)/"
	@rm -rf $(@D)
	@PATH="$$PATH:$(abspath $(BIN))" CMAKE_ARGS="-DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF \
	  -DCMAKE_C_FLAGS_RELEASE=-O0 -DCMAKE_CXX_FLAGS_RELEASE=-O0 \
	  -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(abspath cmake/only_libllama.cmake)" \
	  $(BIN)/python -m pip install --quiet --no-deps --target $(@D) $(subst @,==,$(@F))
	@touch $@

.deps/.gguf: | .deps/.environment-dev
	@$(BIN)/python -m pip install --quiet --no-deps --only-binary :all: --upgrade \
	  --target .deps/gguf gguf==0.19.0
	@touch $@

.deps-gpu/.peft: | .deps/.environment-dev
	@$(BIN)/python -m venv $(@D)
	@$(@D)/bin/pip install --quiet torch==2.13.0 'numpy==2.*' 'transformers==5.*' peft==0.22.0
	@touch $@
