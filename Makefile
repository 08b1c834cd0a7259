PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# FILE=book.txt trains the demo on your own text.
MINUTES ?= 1
DEMO_TEXT := $(or $(FILE),build/python-topics.txt)

.PHONY: demo test test-install dist docs gpu install

demo: $(INSTALLED) $(if $(FILE),,$(DEMO_TEXT))
	$(BIN)/recurra train lm "$(DEMO_TEXT)" --out demo-model --overwrite --minutes $(MINUTES)
	$(BIN)/recurra generate demo-model --temperature 0.7 --length 800

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# Installs the last commit as a user would, with no extras, and uses it outside the checkout.
test-install:
	$(PYTHON) -m venv --clear build/bare
	build/bare/bin/pip install --quiet $(shell grep ^torch== requirements-dev.lock) "git+file://$(CURDIR)"
	build/bare/bin/python tests/distribution/first_use.py

dist: $(INSTALLED)
	$(BIN)/python -m build

docs: $(INSTALLED)
	$(BIN)/mkdocs build

# In the active environment, which has CUDA builds of PyTorch and JAX.
gpu:
	$(PYTHON) -c "import torch; torch.zeros(1, device='cuda')"
	$(PYTHON) -m pytest -n 8 tests/gpu tests/training -k "gpu or card"
	$(PYTHON) -m benchmarks gpu

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The second command adds what this platform's build of torch needs, such as CUDA's libraries.
$(INSTALLED): requirements-dev.lock pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements-dev.lock
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --editable .
	touch $@

# The language reference that every Python ships for help(): real text with no download.
# Its tables, which are mostly spaces, are left out.
build/python-topics.txt: | $(BIN)/python
	mkdir -p build
	$(BIN)/python -X utf8 -c "from pydoc_data.topics import topics; \
		print(*dict.fromkeys(topics.values()), sep='\n')" | grep -v '^ *[|+]' > $@

.DELETE_ON_ERROR:
