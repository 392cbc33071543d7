PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test suite quick lint

demo: .venv/has-envs
	$(BIN)/gwm train --env=minigrid --seeds=8 --out=runs/demo

docs: .venv/has-dev
	$(BIN)/python docs/api.py build/api

# Many tests start a new Python, so bytecode is kept. pip writes none, as most is never imported.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/has-dev
	$(MAKE) --no-print-directory --jobs=2 lint suite

suite: .venv/has-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist=worksteal

# Between commits: what trains no model for long, and starts no other process.
QUICK := tests/data tests/losses tests/metrics tests/models tests/training tests/mapping \
	tests/groups/test_values.py tests/cli tests/runs/test_damage.py \
	tests/test_docs.py tests/test_formats.py tests/test_guest.py tests/test_public_surface.py

quick: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist=worksteal -m "not slow" $(QUICK)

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
	$(BIN)/pip install --quiet --no-compile --editable '.[envs,data,tensorboard,dev]'
	touch $@
