# make run [ARGS="--dataset ..."]   train, compare and report
# make test                         lint, check types and test
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# "cuda" or "tpu" if this machine has one. Name EXTRAS=tfds to load data sets by TFDS name.
ACCELERATOR := $(shell $(PYTHON) -m oko_jax.hardware)
comma := ,
space := $() $()
extras = $(subst $(space),$(comma),$(strip $(ACCELERATOR) $(EXTRAS) $(1)))
installed = $(VENV)/.installed-$(call extras,$(1))

.PHONY: run test

run: $(call installed)
	$(BIN)/python -m experiments.run $(ARGS)

test: $(call installed,dev tfds)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oko_jax needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
