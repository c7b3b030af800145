PYTHON ?= $(shell cat .python-version)
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(VENV)/bin
UV := .uv/bin/uv

.PHONY: run test install bench gpu

run: install
	$(BIN)/dvc repro

# Two test processes whose idle OpenMP threads spin would be slower than one.
test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile

bench: install $(VENV)/peers
	PYTHONPATH=$(VENV)/peers $(BIN)/python -m benchmarks.speed

# Installs and downloads nothing: it uses the Python on the PATH.
PACK ?= data/packs/digits.zip
gpu:
	@test -f $(PACK) || { echo "$(PACK) does not exist: see docs/speed.md for benchmarks.pack"; exit 1; }
	python -c "from amean.hardware import choose_hardware; print(choose_hardware('cuda'))"
	python -m pytest tests/test_cuda.py
	python -m benchmarks.speed steps
	python -m benchmarks.paper_cost $(PACK)

# Apart from the rest, and without its pins: its torchmetrics no longer imports.
$(VENV)/peers:
	$(UV) pip install --quiet --python $(VENV) --no-deps --target $@ \
		pytorch-adapt==0.0.83 pytorch-metric-learning==1.6.3 torchmetrics lightning-utilities

install: $(VENV)/installed

# Any python3 can install uv. It runs outside this directory, where pyenv may lack the pinned version.
$(UV):
	@cd / && python3 -m venv $(CURDIR)/.uv >/dev/null 2>&1 \
		|| { echo "python3 with its venv module is missing: install it, and run make again"; exit 1; }
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the interpreter. Only antlr4's runtime has no wheel, and it is pure Python.
$(VENV)/installed: pyproject.toml constraints.txt .python-version | $(UV)
	@$(BIN)/python --version 2>/dev/null | grep -qF "Python $$(cat .python-version)." \
		|| $(UV) venv --quiet --clear --seed --python $(PYTHON) $(VENV) 2>/dev/null \
		|| { echo "Python $(PYTHON) is missing: install it, or pass PYTHON=/path/to/python"; exit 1; }
	$(UV) pip install --quiet --python $(VENV) --constraint constraints.txt \
		$(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode) \
		--only-binary :all: --no-binary amean,antlr4-python3-runtime --editable '.[dev]'
	touch $@
