# The front door: creates the conda-forge environment in .deps/, then builds in build/.
#
#   make           the library, the command, the examples and the benchmarks
#   make demo      trains a small language model and checks it on ggml; TEXT=FILE is your own text
#   make test      builds and runs the tests
#   make lint      checks the format, and runs clang-tidy, biome, ruff and mypy
#   make format    rewrites the sources in the project's format
#   make bench     times a training step against PyTorch, which it installs in .deps-bench/

TEXT ?= examples/sample.txt
DEVICE ?= cpu
export TEXT DEVICE

BIN := .deps/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
SOURCES = $(shell find bench examples include src tests tools -name '*.cpp' -o -name '*.h')

.PHONY: all demo test lint format bench clean configure
.NOTPARALLEL:

all: configure
	@$(BIN)/cmake --build --preset release --target programs

demo: configure
	@$(BIN)/cmake --build --preset release --target byte-transformer einloom-command
	@build/bin/byte-transformer --device "$$DEVICE" --output build/demo.gguf \
	  --record build/demo.einloom -- "$$TEXT"
	@build/bin/einloom check build/demo.einloom
	@build/bin/einloom view build/demo.einloom -o build/demo.html

test: .deps/.environment-dev configure
	@$(BIN)/cmake --build --preset release
	@$(BIN)/ctest --preset release

lint: .deps/.environment-dev configure
	@$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	@$(BIN)/biome ci --colors=off
	@$(BIN)/ruff format --check
	@$(BIN)/ruff check
	@$(BIN)/mypy bench scripts
	@printf '%s\n' $(filter %.cpp,$(SOURCES)) | \
	  xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" $(BIN)/clang-tidy -p build --quiet

format: .deps/.environment-dev
	@$(BIN)/clang-format -i $(SOURCES)
	@$(BIN)/ruff format
	@$(BIN)/biome format --write

bench: .deps-bench/.environment-bench configure
	@$(BIN)/cmake --build --preset release --target einloom-bench
	@.deps-bench/bin/python bench/compare.py

clean:
	rm -rf build

configure: .deps/.environment
	@$(BIN)/cmake --preset release --log-level=WARNING \
	  -DEINLOOM_TESTS=$$(test -e .deps/.environment-dev && echo ON || echo OFF) > /dev/null

# Installs the packages of the .yml files among the prerequisites. Naming them on the command line
# is the one form that micromamba, mamba and conda all take.
define install
	$(if $(CONDA),,$(error einloom gets its libraries from conda-forge, and found no micromamba, mamba or conda. Install micromamba: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html))
	@echo "Installing $(filter %.yml,$^) into $(@D)/"
	@set -f; "$(CONDA)" $$(test -d $(@D)/conda-meta && echo install || echo create) --yes --quiet \
	  --prefix ./$(@D) --override-channels --channel conda-forge \
	  $$(sed -n 's/^  - \([^ ]*=[^ ]*\).*/\1/p' $(filter %.yml,$^))
	@touch $@
endef

.deps/.environment: environment.yml
	$(install)

.deps/.environment-dev: environment-dev.yml environment.yml
	$(install)
	@touch .deps/.environment $@

.deps-bench/.environment-bench: bench/environment.yml
	$(install)
