PYTHON ?= python3
BIN := .venv/bin
PAGE_TESTS := tests/test_pages.py tests/test_browser.py

.PHONY: book test test-pages lint

book: .venv/installed
	$(BIN)/cst book

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --nbval --nbval-current-env \
		--nbval-sanitize-with tests/nbval.cfg $(PAGE_TESTS:%=--ignore %) tests notebooks/*.ipynb

test-pages: book
	OMP_NUM_THREADS=1 CST_OFFLINE=1 $(BIN)/pytest -n auto --maxprocesses 4 $(PAGE_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One thread for each test process: there is already a process for each core.
test: export OMP_NUM_THREADS = 1
test: export CST_OFFLINE = 1

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[book,cluster,test]"
	touch $@
