PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo demo-live test lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/tiffin example takeout demo
	$(BIN)/tiffin run -C demo

demo-live: $(INSTALLED)
	test -f demo/state/live.json || $(MAKE) demo
	$(BIN)/python -m benchmarks.demo_live demo

# The tests' models are tiny, so two processes of one thread each are faster than one of two.
test: $(INSTALLED)
	PATH="$(CURDIR)/build/seaweedfs/bin:$$PATH" OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 \
		$(BIN)/pytest --numprocesses 2 --dist loadfile

# mypy and import-linter need the folders arranged as they are installed.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/tree && mkdir -p build/tree/tiffin
	ln -s $(abspath $(filter-out %__pycache__,$(wildcard tiffin/*)) feature_repo producers ranker_tf streaming) build/tree/tiffin
	cd build/tree && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache tiffin

bench: $(INSTALLED)
	@$(BIN)/python -m benchmarks.$(subst -,_,$(or $(NAME),commands)) $(ARGS)
