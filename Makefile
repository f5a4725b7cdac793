PYTHON ?= python3
BIN := .venv/bin
# Debian and Homebrew keep the broker outside a user's PATH.
export PATH := $(PATH):/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin

.PHONY: demo install lint test programs lock proto

demo: .venv/.demo
	$(BIN)/pca-gateway demo $(ARGS)

install: .venv/.dev

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: programs lint
	$(BIN)/pytest -n 3 -q

# Real programs that the tests start on loopback.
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

.venv/.demo: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e '.[demo]'
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e '.[demo,dev]'
	@touch $@ .venv/.demo
