PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs bench zoo

demo: $(VENV)/base.stamp
	$(BIN)/gsurg apply examples/voc.onnx --pass strip-istft

test: $(VENV)/dev.stamp
	$(BIN)/pytest --numprocesses 2 --quiet

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/base.stamp
	$(BIN)/python -c "from gsurg.passes import builtin, reference; print(reference.markdown(builtin.PASSES), end='')" > docs/passes.md

bench: $(VENV)/dev.stamp
	$(INSTALL) -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/peers.py

zoo: $(VENV)/dev.stamp
	$(BIN)/python benchmarks/zoo.py

$(VENV)/base.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.stamp: $(VENV)/base.stamp
	$(INSTALL) --editable ".[edge,hf,dev]"
	touch $@
