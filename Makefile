PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# FILE=book.txt trains the demo on your own text.
MINUTES ?= 1
DEMO_TEXT := $(or $(FILE),build/python-topics.txt)

.PHONY: demo test docs install

demo: $(INSTALLED) $(if $(FILE),,$(DEMO_TEXT))
	$(BIN)/recurra train lm "$(DEMO_TEXT)" --out demo-model --overwrite --minutes $(MINUTES)
	$(BIN)/recurra generate demo-model --temperature 0.7 --length 800

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

docs: $(INSTALLED)
	$(BIN)/mkdocs build

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): requirements-dev.lock pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.lock --editable .
	touch $@

# The language reference that every Python ships for help(): real text with no download.
# Its tables, which are mostly spaces, are left out.
build/python-topics.txt: | $(BIN)/python
	mkdir -p build
	$(BIN)/python -X utf8 -c "from pydoc_data.topics import topics; \
		print(*dict.fromkeys(topics.values()), sep='\n')" | grep -v '^ *[|+]' > $@

.DELETE_ON_ERROR:
