PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt
QUICK := tests/core tests/released tests/runner/test_accuracy.py tests/runner/test_search.py

.PHONY: install develop demo gpu test quick lint

# pip leaves an editable install uncompiled, and where PYTHONDONTWRITEBYTECODE is set every start would compile it.
install: .venv/installed
	$(BIN)/python -m compileall -q core runner service dashboards migrations cli
develop: install .venv/developed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/developed: .venv/installed
	$(PIP) -e ".[dev,jax,onnxruntime,paddle,transformers,tvm]"
	touch $@

demo: install
	$(BIN)/opgauge demo $(ARGS)

gpu: install
	$(BIN)/python -c 'import triton' 2>/dev/null || $(PIP) triton
	$(BIN)/python benchmarks/gpu_all.py $(ARGS)

test: develop
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

quick: develop
	$(BIN)/pytest -n 2 --dist loadfile $(QUICK) $(ARGS)

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
