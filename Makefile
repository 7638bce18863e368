# Each target sets up .venv for itself.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo run test lint mutants bench soak docs

demo: .venv/.installed
	@$(BIN)/stablehand demo $(ARGS)

run: .venv/.installed
	@$(BIN)/stablehand serve

# More workers than cores, since most tests wait on processes and timers.
test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 5 --dist loadgroup -m "not slow" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck -s sh -x hooks/*.sh
	git ls-files '.ci/*' 'app/*.sh' 'tests/*.sh' | xargs shellcheck

# This lists the small changes to the files under [tool.mutmut] that no test notices.
# `.venv/bin/mutmut show NAME` prints one of them.
mutants: .venv/.dev
	rm -rf mutants
	$(BIN)/mutmut run --max-children 1
	$(BIN)/mutmut results

bench: .venv/.dev
	$(BIN)/python -m tests.bench $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(ARGS)

docs: .venv/.installed
	$(BIN)/python -m app.settings.reference > docs/reference/settings.md

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[docker,kubernetes]' --group dev
	@touch $@
