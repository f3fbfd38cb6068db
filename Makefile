# Each target installs what it needs into .venv, and does so again only when pyproject.toml changes.
# Set PYTHON to choose the interpreter. By default .ci/find-python finds or fetches a supported one.

BIN := .venv/bin

.PHONY: demo test test-fast lint docs base-weights

demo: .venv/demo.installed
	$(BIN)/rscs6d demo

test: .venv/test.installed
	.ci/system-packages
	$(BIN)/python -m pytest

test-fast: .venv/test.installed
	.ci/system-packages
	$(BIN)/python -m pytest -m "not slow" --numprocesses auto --maxprocesses 4

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/test.installed
	$(BIN)/python docs/generate_reference.py

base-weights: .venv/test.installed
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/base_weights.py

.venv/demo.installed: EXTRAS = train,cpu,compiled
.venv/test.installed: EXTRAS = train,cpu,compiled,ros,serve,tensorrt,dev

.venv/%.installed: pyproject.toml .venv/created
	$(BIN)/python -m pip install --upgrade --editable ".[$(EXTRAS)]"
	touch $@

.venv/created: .python-version
	@python="$(or $(PYTHON),$$(.ci/find-python))" && "$$python" -m venv --clear .venv
	@touch $@
