PYTHON ?= python3
BIN := .venv/bin
BIOME := .venv/js/node_modules/.bin/biome
# Debian and Homebrew keep the broker outside a user's PATH.
export PATH := $(PATH):/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin

.PHONY: demo install lint test programs lock proto

demo: .venv/.demo
	$(BIN)/pca-gateway demo $(ARGS)

install: .venv/.dev

lint: install $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIOME) lint --error-on-warnings

test:
	@$(MAKE) -j2 programs install
	@$(MAKE) lint
	@# The tests start the command hundreds of times, and some machines never cache its bytecode by themselves.
	$(BIN)/python -m compileall -q gateway
	$(BIN)/pytest -n 4 --dist worksteal -q

# Real programs that the tests start on loopback, and npm.
programs:
	@sh tests/install-programs.sh

# Needs uv.
lock:
	uv pip compile -q --universal --all-extras --no-header --no-annotate --python-version 3.11 \
		pyproject.toml -o requirements.lock

# Needs uv. The generated code is committed, so that an install needs no compiler.
proto:
	uv run --no-project --python 3.11 --with grpcio-tools==1.66.2 python -m grpc_tools.protoc \
		-I. --python_out=. --pyi_out=. gateway/wire/proto/*.proto

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The linter for the pages' JavaScript. Needs npm, which `make programs` installs.
$(BIOME): Makefile | $(BIN)/pip
	npm install --silent --no-save --prefix .venv/js @biomejs/biome@2.6.12
	@touch $@

.venv/.demo: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e '.[demo]'
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e '.[demo,dev,postgres]'
	@touch $@ .venv/.demo
