VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test setup check bench

demo: $(READY)
	$(BIN)/ttbench demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

setup: $(READY)

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

$(READY): pyproject.toml constraints.txt
	python3 scripts/make_venv.py $(VENV)
	touch $@
