PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo develop test benchmark

demo develop test:
	$(PYTHON) do.py $@

benchmark: develop .venv-peers/installed .venv-rejax/installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/needs_cost.py
	rm -f benchmarks/results/*.csv
	rm -rf runs/benchmark
	$(BIN)/python benchmarks/claims.py runs/benchmark/hac
	for study in studies/own_tasks studies/mazes studies/planner_choices studies/proposals examples/hac_variants examples/option_critic; do \
		$(BIN)/tiers study $$study.toml --out runs/benchmark/$$study && \
		cp runs/benchmark/$$study/results.csv benchmarks/results/$${study#*/}.csv || exit; \
	done
	$(BIN)/python benchmarks/departures.py
	$(BIN)/python benchmarks/paper.py
	$(BIN)/python benchmarks/objects.py
	$(BIN)/python benchmarks/changing_world.py
	$(BIN)/python benchmarks/discrete.py
	$(BIN)/python benchmarks/chain_curves.py
	$(BIN)/python benchmarks/needs.py returns
	$(BIN)/python benchmarks/needs.py ranked
	$(BIN)/pip install --quiet mo-gymnasium
	$(BIN)/python benchmarks/needs_elsewhere.py

.venv-%/installed: benchmarks/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
