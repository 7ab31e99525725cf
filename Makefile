# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --python $(BIN)/python
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: demo test test-slow test-frameworks lint format clean

demo: .venv/.core
	@$(BIN)/tilewright demo

test: .venv/.test
	$(PYTEST) -m "not frameworks and not slow" $(PYTEST_FLAGS)

test-slow: .venv/.test
	$(PYTEST) -m "slow and not frameworks" $(PYTEST_FLAGS)

test-frameworks: .venv/.frameworks
	$(PYTEST) -m frameworks $(PYTEST_FLAGS)

CXX_SOURCES = $(shell git ls-files '*.cpp' '*.h' '*.hpp')

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: .venv/.lint
	$(BIN)/ruff format --quiet .
	@$(BIN)/clang-format -i $(CXX_SOURCES)

# Runs what is out of date in the kernel benchmark, and writes its tables again. ENTRIES narrows it.
.PHONY: dataset
dataset: .venv/.core
	$(BIN)/tilewright bench run $(ENTRIES)
	$(BIN)/tilewright bench freeze

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	@touch $@

.venv/.core: pyproject.toml .venv/.created
	$(INSTALL) --editable .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml .venv/.created
	$(INSTALL) --editable . --group $*
	@touch $@

# pip installs PyTorch, because it honours the PIP_* settings that point at a CPU build.
.venv/.frameworks: .venv/.test
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile torch==2.13.0
	$(INSTALL) --editable ".[torch,jax,tensorflow,hls4ml]" --group test --group frameworks
	@touch $@
