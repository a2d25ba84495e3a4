PYTHON ?= $(or $(shell command -v python3.14),python3)
BIN := .venv/bin
READY := .venv/ready

.PHONY: run test check lint setup lab peers bench notebooks

run: $(READY)  ## the quick study
	$(BIN)/icflib run params/quick.yaml

test: $(READY)  ## ruff, mypy, pytest, and nbval on copies of the notebooks, on every core
	$(BIN)/python tests/run.py test

check: $(READY)  ## without the notebooks and the slow tests
	$(BIN)/python tests/run.py check

lint: $(READY)
	$(BIN)/python tests/run.py lint

setup: $(READY)

lab: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[lab]"
	$(BIN)/jupyter lab notebooks

peers: $(READY)  ## other people's tools, for `make bench` to compare with
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[peers]"
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python autoemulate==2.1.2

bench: $(READY)
	$(BIN)/icflib run params/benchmarks.yaml

notebooks: $(READY)  ## refresh the committed outputs; `make notebooks ONLY="1 2"` for some
	$(BIN)/python tests/run.py notebooks $(ONLY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
