PYTHON ?= python3
CUDA ?= cuda13
BIN := .venv/bin
READY := .venv/.ready
# CUDA's libraries take gigabytes, so only a machine with a GPU gets them, in an environment of its own.
GPU_ENV := .venv-$(CUDA)
HAS_GPU := from fuselazy.system import probe_gpus; exit(not probe_gpus().usable)

# The tests start many processes, and each would compile the package's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak lint bench bench-sweep bench-more numpy-suite keops-test gpu-test gpu-check

demo: $(READY)
	$(BIN)/python -m fuselazy demo

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --dist worksteal
ifeq ($(shell command -v g++ >/dev/null && uname),Linux)
	$(BIN)/python -m pytest -q -n auto --dist worksteal --device=emulated
else
	@echo "The emulated GPU needs Linux and g++, so its tests were not run."
endif
	@if $(BIN)/python -c "$(HAS_GPU)"; then $(MAKE) gpu-test; fi

# The long versions of the tests of memory, caches, threads, faults and stray accesses.
soak: $(READY)
	$(BIN)/python -m pytest -q -s --soak -m soak
	$(BIN)/python -m pytest -q --soak -k avx2 -n auto
	$(BIN)/python -m pytest -q --programs=360 -n auto
	$(BIN)/python -m pytest -q --soak -m soak tests/test_faults.py tests/test_interrupts.py --device=emulated
	$(BIN)/python -m pytest -q tests/test_random_nests.py tests/test_random_maps.py tests/test_random_ranks.py --programs=10000 -n auto
	$(BIN)/python -m pytest -q tests/test_lookups_in_loops.py tests/test_index_checks.py --programs=4000 -n auto
	$(BIN)/python -m pytest -q tests/test_stray_access.py --programs=100000 -n auto
	$(BIN)/python -m pytest -q tests/test_stray_access.py --programs=2000 --device=emulated -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against NumPy and every peer. It writes its tables and its chart into docs/. BENCH takes compare.py's options.
bench: .venv/.peers
	$(BIN)/python benchmarks/compare.py $(BENCH)

bench-sweep: $(READY)
	$(BIN)/python benchmarks/sweep.py

bench-more: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/long_loops.py
	$(BIN)/python benchmarks/monitored_loops.py
	$(BIN)/python benchmarks/modest_grids.py
	$(BIN)/python benchmarks/pairwise.py
	$(BIN)/python benchmarks/neighbors.py
	$(BIN)/python benchmarks/counting.py
	$(BIN)/python benchmarks/lookups.py
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/routines.py
	$(BIN)/python benchmarks/fallbacks.py
	$(BIN)/python benchmarks/backward.py
	$(BIN)/python benchmarks/interpolation.py
	$(BIN)/python benchmarks/ocean.py
	$(BIN)/python benchmarks/dask_cluster.py

# NumPy's own tests with every name replaced: as users run them, and with every operation lazy.
numpy-suite: $(READY)
	$(BIN)/python scripts/numpy_suite.py --least 95
	FUSELAZY_EAGER_BELOW=0 $(BIN)/python scripts/numpy_suite.py --least 91

# Compares with the real KeOps, which needs a C++ compiler and takes seconds for each formula.
keops-test: $(READY)
	$(BIN)/python -m pip install -q "pykeops==2.3"
	$(BIN)/python -m pytest -q tests/test_keops_peer.py

gpu-test: $(GPU_ENV)/.ready
	$(GPU_ENV)/bin/python benchmarks/gpu_check.py --tests-only

gpu-check: $(GPU_ENV)/.ready
	$(GPU_ENV)/bin/python benchmarks/gpu_check.py

# Compiling every module of every library would take a minute, and few of them are ever imported.
$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --no-compile -e ".[dev]"
	touch $@

.venv/.peers: $(READY)
	$(BIN)/python -m pip install -q -e ".[dev,bench]"
	touch $@

$(GPU_ENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(GPU_ENV)
	$(GPU_ENV)/bin/python -m pip install -q -e ".[$(CUDA),dask]" pytest hypothesis mpmath scipy array-api-strict
	touch $@
