# A front end to CMake. Each target first installs what it lacks; docs/building.md has the details.
#
#   make                 build everything into build/
#   make bench           build the program and race it: make bench ARGS="square --device cpu"
#   make wheel           write one wheel for any Linux and Python to dist/ (needs micromamba)
#   make test            the quick tests
#   make test-full       the tests in full, and the targets below
#   make test-torch      the PyTorch tests, which make test skips without it (needs the network)
#   make test-packages   install the Python package in each way that users do (needs the network)
#   make test-wheel      install that wheel on each of three Pythons, and test it there
#   make test-emulated   the CPU tests under qemu, on older x86 processors and on Arm
#   make test-macos      compile and link the library for arm64 macOS, with Zig
#   make test-hiprtc     compile kernels with AMD's own run-time compiler
#   make test-asan       the host's C++ tests under AddressSanitizer and UBSan
#   make test-tsan       the host's C++ tests under ThreadSanitizer
#   make test-sanitizers a sample of those two
#   make fuzz            fuzz each parser for FUZZ_SECONDS, with Clang's libFuzzer
#   make fuzz-torch      likewise the readers of PyTorch checkpoints
#   make lint, make install [PREFIX=DIR], make package, make clean

SHELL := bash
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

override BUILD := $(abspath $(BUILD))
export BUILD OFFLINE
export PATH := $(BUILD)/venv/bin:$(PATH)
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(if $(shell command -v ccache),ccache)
export CCACHE_BASEDIR ?= $(CURDIR)

CONFIGURE = cmake -S . --log-level=NOTICE -DCMAKE_PREFIX_PATH='$(BUILD)/deps/usr' \
  -DFETCHCONTENT_FULLY_DISCONNECTED=$(if $(OFFLINE),ON,OFF) \
  -DCMAKE_CXX_COMPILER_LAUNCHER='$(CMAKE_CXX_COMPILER_LAUNCHER)'
WITH_PYTHON = -DTILEMUL_BUILD_PYTHON=AUTO \
  -DPython_EXECUTABLE="$$(python3 -c 'import sys; print(sys.executable)')"
CTEST = GTEST_BRIEF=1 ctest --parallel $(JOBS) --output-on-failure
PYTEST = TILEMUL_BUILD_DIR='$(BUILD)' python3 -m pytest -q

.PHONY: all bench test test-full test-packages test-emulated test-macos test-asan test-tsan
.PHONY: test-programs test-torch test-hiprtc test-sanitizers fuzz lint install package clean
.PHONY: wheel test-wheel fuzz-torch
.NOTPARALLEL:

all:
	@scripts/setup build
	@$(CONFIGURE) -B '$(BUILD)' $(CMAKE_ARGS)
	@cmake --build '$(BUILD)' --parallel $(JOBS)

bench:
	@scripts/setup build peers
	@$(CONFIGURE) -B '$(BUILD)' -DTILEMUL_BUILD_CLI=ON $(CMAKE_ARGS)
	@cmake --build '$(BUILD)' --parallel $(JOBS) --target tilemul_program
	@'$(BUILD)/tilemul' bench $(ARGS)

test-programs:
	@scripts/setup build peers python
	@$(CONFIGURE) -B '$(BUILD)' $(WITH_PYTHON) $(CMAKE_ARGS)
	@cmake --build '$(BUILD)' --parallel $(JOBS)

# pytest keeps only one core busy, so CTest runs beside it.
test: test-programs
	@$(CTEST) --test-dir '$(BUILD)' >'$(BUILD)/ctest.log' 2>&1 & $(PYTEST); status=$$?; \
	  wait $$! || status=$$?; cat '$(BUILD)/ctest.log'; exit $$status

test-full: export TILEMUL_TEST_FULL = 1
test-full:
	@scripts/setup build python tools
	@$(MAKE) test-programs
	@scripts/side-by-side test test-emulated test-asan test-tsan test-packages test-macos \
	  test-torch test-hiprtc $(if $(and $(shell command -v micromamba),$(wildcard /proc)),test-wheel)

test-torch: test-programs
	@scripts/setup torch
	@PATH='$(BUILD)/torch/bin':$$PATH; python3 -c 'import torch' && \
	  $(PYTEST) tests/python/test_torch*.py tests/cli/test_transformers.py \
	    tests/docs/test_examples.py::test_python

test-packages:
	@scripts/setup build python
	$(PYTEST) -m packages

wheel:
	@scripts/setup wheel
	scripts/build-wheel

test-wheel: wheel
	@scripts/setup python
	$(PYTEST) -m wheel tests/package

test-emulated: all
	@scripts/setup tools
	scripts/test-emulated

test-macos:
	@scripts/setup build tools
	scripts/link-macos

# A sample. Clang compiles every kernel.
test-hiprtc: test-programs
	@scripts/setup hiprtc
	env -u TILEMUL_TEST_FULL ROCM_PATH="$${ROCM_PATH:-$(BUILD)/rocm}" '$(BUILD)/tests/gpu/gpu_test' \
	  --gtest_filter='Hiprtc.*'

# Not the emulator, whose fibers switch stacks behind a sanitizer's back. A sanitizer slows the
# kernels a hundredfold, so the product of 2048^3 is left out, and random tests draw their usual count.
TESTS ?= api core cpu mma peak threads verify
test-asan test-tsan: export GTEST_FILTER = \
  -*Emulat*:Lower.*:Rewrite.TranslatedShaders*:Cpu.TheReferenceCase*
test-asan: SANITIZERS = address,undefined
test-tsan: SANITIZERS = thread
test-asan test-tsan: test-%:
	@scripts/setup build
	@$(CONFIGURE) -B '$(BUILD)/$*' -DTILEMUL_SANITIZE=$(SANITIZERS) -DTILEMUL_BUILD_CLI=OFF \
	  -DTILEMUL_BUILD_TESTS=ON -DTILEMUL_QUICK_BUILD=ON
	@cmake --build '$(BUILD)/$*' --parallel $(JOBS) --target $(TESTS:%=%_test)
	unset TILEMUL_TEST_FULL; \
	  $(CTEST) --test-dir '$(BUILD)/$*' -R "^($$(tr ' ' '|' <<<'$(TESTS)'))$$"

test-sanitizers: test-programs
	@cmake --build '$(BUILD)' --parallel $(JOBS) --target asan_sample tsan_sample
	'$(BUILD)/tests/sanitizers/asan_sample' --gtest_brief=1 --gtest_filter='-*.BitsDoNot*:*.EveryTile*'
	'$(BUILD)/tests/sanitizers/tsan_sample' --gtest_brief=1 --gtest_filter='-Cpu.TheReferenceCase*'

# To make a finding a test, move it from $(BUILD)/fuzz to tests/fuzz/corpus, as good-NAME or, if it
# must be refused, bad-NAME.
FUZZ_SECONDS ?= 600
PARSERS ?= $(notdir $(wildcard tests/fuzz/corpus/*))
fuzz:
	@scripts/setup build fuzz
	@$(CONFIGURE) -B '$(BUILD)/fuzz' -DCMAKE_CXX_COMPILER=clang++ -DTILEMUL_QUICK_BUILD=ON \
	  -DTILEMUL_SANITIZE=fuzzer-no-link,address,undefined -DTILEMUL_BUILD_CLI=ON -DTILEMUL_BUILD_TESTS=ON
	@cmake --build '$(BUILD)/fuzz' --parallel $(JOBS) --target fuzzers
	cd '$(BUILD)/fuzz' && for parser in $(PARSERS); do mkdir -p found/$$parser && \
	  tests/fuzz/fuzz_$$parser -max_total_time=$(FUZZ_SECONDS) -close_fd_mask=2 found/$$parser \
	    '$(CURDIR)'/tests/fuzz/corpus/$$parser || exit; done

fuzz-torch: test-programs
	@scripts/setup torch
	PATH='$(BUILD)/torch/bin':$$PATH PYTHONPATH='$(BUILD)/python' \
	  python3 tests/python/checkpoint_fuzzer.py $(FUZZ_SECONDS)

lint:
	@scripts/setup build python lint
	@$(CONFIGURE) -B '$(BUILD)' $(WITH_PYTHON) $(CMAKE_ARGS)
	@scripts/lint

install: all
	cmake --install '$(BUILD)' $(if $(PREFIX),--prefix '$(PREFIX)')

package: all
	cmake --build '$(BUILD)' --target package

clean:
	@if [ -e '$(BUILD)/CMakeCache.txt' ]; then rm -rf '$(BUILD)'; fi
