VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo quick test test-ttsim test-deploy setup check bench

demo: $(READY)
	$(BIN)/ttbench demo

quick: $(READY)
	$(BIN)/pytest -n 2 -m "not slow" -q

# Three at a time keep two cores busy, as many tests wait for a process or a lease.
test: $(READY)
	$(BIN)/pytest -n 3

test-ttsim: $(READY)
	@test -f "$(TTSIM)" || { echo "Name ttsim's library: make $@ TTSIM=PATH/libttsim.so" >&2; exit 2; }
	TTBENCH_TTSIM="$$(realpath -s "$(TTSIM)")" $(BIN)/pytest -m ttsim -v

# It needs root, and what `.ci/install-deploy-tools --all` installs. As in CI, a missing tool fails.
test-deploy: export CI = true
test-deploy: $(READY)
	TTBENCH_TEST_DEPLOY=1 $(BIN)/pytest tests/deploy/real -v
	$(BIN)/pytest -n 2 -p tests.deploy.proxies tests/acceptance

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
