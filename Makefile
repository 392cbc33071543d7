PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/has-envs
	$(BIN)/gwm train --env=minigrid --seeds=8 --out=runs/demo

# The tests spend most of their time compiling, so LLVM is asked for less.
test: export XLA_FLAGS += --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes
test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist=worksteal

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-envs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[envs]'
	touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[envs,data,dev]'
	touch $@
