PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo tools test lint format bench soak

demo: .venv/.commands
	$(BIN)/vyre-opt --pass=bank-pad --check --remarks examples/transpose.vyre

tools: .venv/.installed

# Many tests start a command, which is much quicker with its bytecode written.
test: .venv/.installed
	$(BIN)/python -m compileall -q vyreir
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal -q

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/.installed
	$(BIN)/python benchmarks/run.py $(ARGS)

# As in `make soak COUNT=50000 SEED=7 JOBS=4`. ARGS=--help lists the rest.
soak: .venv/.installed
	PYTHONPATH=tests $(BIN)/python -m soak $(COUNT:%=--count %) $(SEED:%=--seed %) $(JOBS:%=--jobs %) $(ARGS)

.venv/.commands: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[cuda-source]'
	touch $@

# With the test tools and device libraries, which are several times as large.
.venv/.installed: .venv/.commands
	$(BIN)/python -m pip install --quiet --editable '.[test,lint,cuda,cuda-source,wgpu]'
	touch $@
