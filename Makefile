# Each target installs what it lacks, on Debian with Rust.
export BILGEPUMP_TOOLS ?= $(HOME)/.cache/bilgepump

# A real node needs root. The build does not, so only what was built goes through sudo.
ifneq ($(shell id -u),0)
AS_ROOT := --config 'target."cfg(unix)".runner = "sudo --preserve-env=PATH,BILGEPUMP,BILGEPUMP_TOOLS"'
endif
SCRIPTS = $(shell grep -rIl '^\#!/bin/.*sh' .ci tests/rig)

.PHONY: demo test lint

demo:
	tests/rig/install runtime
	cargo build --locked --bins --examples
	cargo $(AS_ROOT) run --locked --quiet --example demo

test: lint
	cargo $(AS_ROOT) test --locked -- --include-ignored

lint:
	tests/rig/install all
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck $(SCRIPTS)
