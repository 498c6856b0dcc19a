PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Messages, launch files and configuration are built into the environment; Python is linked.
BUILD_INPUTS := pyproject.toml constraints.txt setup.py CMakeLists.txt package.xml \
	$(wildcard action/* msg/* launch/*.py config/*)

export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST

.PHONY: demo test lint docs parity-full test-gpu bench bench-gpu soak

demo: $(INSTALLED)
	$(BIN)/vla-ros demo

# Tests of nodes mostly wait, so three at a time keep two cores busy.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m vla_ros.settings.reference > docs/parameters.md

# PARITY holds FAMILY/full packs. SEEDED, if given, keeps their weights between runs.
parity-full: $(INSTALLED)
	VLA_ROS_PARITY="$(PARITY)" VLA_ROS_SEEDED="$(SEEDED)" $(BIN)/pytest -s test/full_size.py $(ARGS)

# Needs no ROS and installs nothing: PYTHON is an interpreter with requirements-worker.txt and pytest.
test-gpu:
	VLA_ROS_REQUIRE_CUDA=1 $(PYTHON) -m pytest -s test/backends/test_cuda.py $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python benchmarks/compare.py $(ARGS)

bench-gpu:
	$(PYTHON) benchmarks/gpu.py $(ARGS)

soak: $(INSTALLED)
	PYTHONPATH=test $(BIN)/python -u benchmarks/soak/soak.py $(ARGS)

$(INSTALLED): $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
# openpi-client pins NumPy 1, but runs unchanged on 2. gym-pusht would replace the headless OpenCV.
	$(BIN)/python -m pip install --quiet -c constraints.txt --no-deps openpi-client gym-pusht
	touch $@
