VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-ttsim setup check bench

demo: $(READY)
	$(BIN)/ttbench demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

test-ttsim: $(READY)
	@test -f "$(TTSIM)" || { echo "Name ttsim's library: make $@ TTSIM=PATH/libttsim.so" >&2; exit 2; }
	TTBENCH_TTSIM="$$(realpath -s "$(TTSIM)")" $(BIN)/pytest -m ttsim -v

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
