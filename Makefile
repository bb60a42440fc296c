# VENV= (empty) uses the Python that is already active, and installs nothing.
VENV ?= .venv
ifeq ($(VENV),)
PYTHON ?= python3
RUN := $(PYTHON) -m
else
PYTHON ?= python$(shell cat .python-version)
RUN := $(VENV)/bin/python -m
READY := $(VENV)/.installed
endif

.PHONY: demo test test-gpu bench-gpu

demo: $(READY)
	$(RUN) spformer_mm demo

test: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) pytest -n 2 --dist worksteal

test-gpu: $(READY)
	$(RUN) pytest -k 'not sm80' tests/ops tests/test_on_gpu.py

bench-gpu: $(READY)
	$(RUN) benchmarks.gpu $(ARGS)

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -V >/dev/null 2>&1 || { echo "$(PYTHON) is missing: run 'uv python install $$(cat .python-version)', or get it from python.org"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install -e '.[export,skimage,dev]'
	touch $@
