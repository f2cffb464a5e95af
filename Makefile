PYTHON ?= python3
WORKERS ?= 4
BIN := .venv/bin
READY := .venv/.installed
# macOS has no `timeout`. In the foreground, Ctrl-C still reaches the command.
LIMIT := $(if $(shell command -v timeout),timeout --foreground,sh -c 'shift; exec "$$@"' -)
UV := $(LIMIT) 300 $(BIN)/uv --quiet --no-python-downloads

# What leans on a dependency or on the interpreter, for the runs in other environments.
SUBSET := -m 'not slow and not java' tests/test_surface.py \
	tests/test_exports.py tests/testing/test_fixtures.py \
	tests/cli/test_main.py tests/cli/test_nodes.py tests/cli/test_dump_and_load.py \
	tests/embed/test_member.py tests/client/test_closing.py \
	tests/recipes/test_asyncio_holds.py tests/recipes/test_typed.py tests/recipes/test_others.py \
	tests/server/test_member_config.py tests/server/test_zoo_cfg.py tests/server/test_security.py
SUBSET_TOOLS := pytest-timeout pytest-xdist pytest-asyncio hypothesis kazoo pydantic trustme

.PHONY: install-kerberos install-uwsgi demo test test-slow test-model test-windows chaos test-lowest test-newest lint docs picture bench

$(READY): pyproject.toml
	$(LIMIT) 120 $(PYTHON) -m venv .venv
	$(LIMIT) 600 $(BIN)/pip install --quiet --editable '.[dev]'
	$(LIMIT) 120 $(BIN)/python -m compileall -q src
	touch $@

# Apart from `dev`, because pip builds these against libkrb5-dev. kazoo logs in with the second.
install-kerberos: $(READY)
	$(LIMIT) 300 $(BIN)/pip install --quiet --editable '.[kerberos]' kerberos

# Apart too, because pip compiles it.
install-uwsgi: $(READY)
	$(LIMIT) 300 $(BIN)/pip install --quiet uwsgi

demo: $(READY)
	$(LIMIT) 120 $(BIN)/python recipes/demo.py

test: $(READY)
	$(LIMIT) 400 $(BIN)/pytest -q -n 4 -m 'not slow'

test-slow: $(READY)
	$(LIMIT) 1200 $(BIN)/pytest -q -n 4 -m 'slow and not model'

test-model: $(READY)
	$(LIMIT) 300 $(BIN)/pytest -q -n 2 -m model tests/model

# Under Wine, which is too slow for .ci/run. Any one test may take minutes there.
test-windows: $(READY)
	$(LIMIT) 3600 $(BIN)/python .ci/windows -v --timeout 600 -p no:cacheprovider tests/systems

# Every recipe under 2,000 seeds in all, and cancelled at each of its awaits.
SEEDS_EACH ?= 53
chaos: $(READY)
	$(LIMIT) 3600 $(BIN)/pytest -q -m slow --timeout 3600 --coord-chaos $(SEEDS_EACH) tests/recipes/test_chaos.py tests/recipes/test_chaos_in_processes.py

# Every dependency at its bound in pyproject.toml, and the oldest pluggy and pytest that a host may have.
test-lowest: $(READY)
	$(UV) venv --clear --python $(BIN)/python .venv/lowest
	$(UV) pip install --python .venv/lowest --resolution lowest-direct -e '.[keygen,metrics,pytest]' pluggy==1.0.0
	$(LIMIT) 60 $(BIN)/uv pip freeze --python .venv/lowest --exclude-editable > .venv/lowest/bounds.txt
	$(UV) pip install --python .venv/lowest --constraint .venv/lowest/bounds.txt $(SUBSET_TOOLS)
	$(LIMIT) 240 .venv/lowest/bin/pytest -q -n $(WORKERS) $(SUBSET)
	$(UV) pip install --python .venv/lowest pytest==6.2.5
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(LIMIT) 60 .venv/lowest/bin/pytest -q --noconftest -c /dev/null -p no:cacheprovider tests/testing/test_guest.py

test-newest: $(READY)
	$(UV) venv --clear --python "$$($(LIMIT) 60 .ci/newest-python)" .venv/newest
	$(UV) pip install --python .venv/newest -e '.[keygen,metrics,pytest]' $(SUBSET_TOOLS)
	.venv/newest/bin/python --version
	$(LIMIT) 240 .venv/newest/bin/pytest -q -n $(WORKERS) $(SUBSET)

lint: $(READY)
	$(LIMIT) 60 $(BIN)/ruff check .
	$(LIMIT) 60 $(BIN)/ruff format --check .
	$(LIMIT) 300 $(BIN)/mypy
	$(LIMIT) 300 $(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(LIMIT) 300 $(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(LIMIT) 120 $(BIN)/basedpyright --pythonpath $(BIN)/python
	$(LIMIT) 60 $(BIN)/lint-imports

docs: $(READY)
	$(LIMIT) 120 $(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir .venv/doctrees docs site

picture: $(READY)
	$(LIMIT) 60 $(BIN)/python docs/top_picture.py

bench: $(READY)
	$(LIMIT) 300 $(BIN)/pip install --quiet --editable '.[bench]'
	$(LIMIT) 3600 $(BIN)/python -m benchmarks
