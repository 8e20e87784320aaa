PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PAGE := examples/browser
OLDEST_RUNTIME := $(shell sed -n 's/.*"onnxruntime>=\([0-9.]*\).*/\1/p' pyproject.toml)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Each worker has a core, and torch's own threads would only wait for one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal --quiet
# onnxruntime would otherwise report to Microsoft, and write to the user's cache folder.
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo voice test test-long test-quick test-browser test-oldest test-windows lint docs bench zoo

# In a terminal it goes on to serve the page.
demo: voice $(PAGE)/node_modules/stamp
	@if [ -t 0 ]; then cd $(PAGE) && npm start; else echo "To hear it: cd $(PAGE) && npm start"; fi

test: $(VENV)/dev.stamp
	.ci/need-chromium
	$(PYTEST) -m "not long"

test-long: $(VENV)/dev.stamp
	$(PYTEST) -m long

test-quick: $(VENV)/dev.stamp
	$(PYTEST) -m "not slow and not hub and not long"

test-browser: voice $(PAGE)/node_modules/stamp
	.ci/need-chromium
	cd $(PAGE) && PYTHON=$(abspath $(BIN))/python npm test

test-oldest: $(VENV)/dev.stamp
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/oldest onnxruntime==$(OLDEST_RUNTIME)
	PYTHONPATH=$(abspath $(VENV))/oldest $(PYTEST) -m "not slow and not hub and not long"

test-windows: $(VENV)/base.stamp
	tests/windows/in_wine

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/base.stamp
	$(BIN)/python -c "from gsurg.catalog import builtin, reference; print(reference.markdown(builtin.PASSES), end='')" > docs/passes.md

bench: $(VENV)/dev.stamp $(PAGE)/node_modules/stamp
	$(INSTALL) -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/int8_voices.py
	$(BIN)/python benchmarks/int8_silero.py
	$(BIN)/python benchmarks/streaming.py

zoo: $(VENV)/dev.stamp
	$(INSTALL) --no-deps -r benchmarks/zoo_requirements.txt
	$(BIN)/pytest --quiet -m long
	$(BIN)/python benchmarks/zoo.py
	$(BIN)/python benchmarks/zoo_export.py
	$(BIN)/python benchmarks/zoo_shipped.py

# gsurg's own cache decides what to redo.
voice: $(PAGE)/dist/speech.json
	$(BIN)/gsurg run $(PAGE)/gsurg.toml
	$(BIN)/gsurg host $(PAGE)/dist/voice.meta.json --lang js

$(PAGE)/dist/speech.json: $(PAGE)/prepare.py $(PAGE)/sentences.json $(VENV)/base.stamp
	$(INSTALL) huggingface-hub
	$(BIN)/python $(PAGE)/prepare.py

$(PAGE)/node_modules/stamp: $(PAGE)/package-lock.json
	@command -v npm >/dev/null || { echo "The page needs Node.js 20 or later, with npm. Install it, and run this again." >&2; exit 1; }
	cd $(PAGE) && npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(VENV)/base.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.stamp: $(VENV)/base.stamp
	$(INSTALL) --editable ".[edge,hf,openvino,dev]"
	touch $@
