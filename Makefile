PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test benchmark

demo: $(VENV)/installed
	$(BIN)/tiers train hac MountainCarContinuous-v0 --out $(DEMO)
	$(BIN)/tiers eval $(DEMO)
	$(BIN)/tiers report $(DEMO)
	$(BIN)/tiers watch $(DEMO)

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

benchmark: $(VENV)/installed-dev .venv-peers/installed .venv-rejax/installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/needs_cost.py
	rm -f benchmarks/results/*.csv
	rm -rf runs/benchmark
	$(BIN)/python benchmarks/claims.py runs/benchmark/hac
	$(BIN)/tiers study studies/own_tasks.toml --out runs/benchmark/own
	cp runs/benchmark/own/results.csv benchmarks/results/own_tasks.csv
	$(BIN)/python benchmarks/departures.py
	$(BIN)/python benchmarks/discrete.py
	$(BIN)/python benchmarks/chain_curves.py
	$(BIN)/python benchmarks/needs.py returns
	$(BIN)/python benchmarks/needs.py ranked

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-%/installed: benchmarks/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
