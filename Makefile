PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint pytest docs gpu-check

demo: $(VENV)/installed
	$(BIN)/twinlens demo

test: $(VENV)/installed-dev
	$(MAKE) -j2 lint pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Many tests start a process, which would compile the source again where Python writes no bytecode.
pytest: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

gpu-check: $(VENV)/installed-dev
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu_check.py

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ $(VENV)/installed
