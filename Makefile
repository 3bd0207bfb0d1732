# Each target installs what it lacks, on Debian with Rust.
export BILGEPUMP_TOOLS ?= $(HOME)/.cache/bilgepump

# A real node needs root. The build does not, so only what was built goes through sudo.
ifneq ($(shell id -u),0)
AS_ROOT := --config 'target."cfg(unix)".runner = "sudo --preserve-env=PATH,BILGEPUMP_PATIENCE,BILGEPUMP_RUN,BILGEPUMP,BILGEPUMP_BASELINE,BILGEPUMP_TOOLS,BILGEPUMP_CRIO,BILGEPUMP_FROM_PATH,BILGEPUMP_IMAGE,BILGEPUMP_CHART,BILGEPUMP_EARLIER,TEKTON_CRDS"'
endif
SCRIPTS = $(shell grep -rIl '^\#!/bin/.*sh' .ci deploy tests/rig tests/support)
ARCH ?= $(shell dpkg --print-architecture)
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DIST = bilgepump-$(VERSION)-linux-$(ARCH)
GENERATE = env -u SOURCE_DATE_EPOCH cargo run --locked --quiet -- generate
WITH_TOOLS = PATH="$(BILGEPUMP_TOOLS)/helm/bin:$(BILGEPUMP_TOOLS)/actionlint/bin:$(BILGEPUMP_TOOLS)/cargo-deny/bin:$(BILGEPUMP_TOOLS)/nextest/bin:$$PATH"
# The cluster that tests share lasts as long as the process BILGEPUMP_RUN.
NEXTEST = $(WITH_TOOLS) BILGEPUMP_RUN=$$$$ exec cargo nextest run $(AS_ROOT) --locked --run-ignored all
NEEDS = @for it in $(1); do command -v $$it >/dev/null || { echo "$@: $$it is not on PATH; see tests/README.md" >&2; exit 1; }; done

# deploy/README.md explains these.
REGISTRY ?= localhost
release: export TAG ?= $(shell git describe --tags --exact-match 2>/dev/null)
dist release: export RELEASE_URL ?= $(if $(REPOSITORY),$(REPOSITORY)/releases/download/v$(VERSION))
dist release: export SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)
release: export REVISION ?= $(shell git describe --always --dirty --abbrev=40 --exclude='*' 2>/dev/null)

.PHONY: demo test test-long test-path test-latest test-crio test-openshift test-upgrade test-tekton test-guest lint bench bench-week manifest dist dist-macos release publish
.PHONY: test-packages test-arm64 test-macos test-reproducible

demo:
	tests/rig/install runtime
	cargo build --locked --bins --examples
	cargo $(AS_ROOT) run --locked --quiet --example demo

# TESTS chooses some of them, by parts of their names.
test: lint
	$(NEXTEST) $(TESTS)

test-long:
	tests/rig/install all
	$(NEXTEST) --profile long $(TESTS)

# The real-node tests of `make test`, on whichever Kubernetes and containerd are on PATH.
test-path:
	tests/rig/install all
	BILGEPUMP_FROM_PATH=1 $(NEXTEST) $(or $(TESTS),runtime:: shared_cluster:: own_cluster::)

# What needs Kubernetes 1.36 and containerd 2.4.
test-latest:
	$(call NEEDS,kubelet kube-apiserver kube-controller-manager kube-scheduler containerd)
	tests/rig/install all
	BILGEPUMP_FROM_PATH=1 $(NEXTEST) --ignore-default-filter latest::$(TESTS)

test-openshift:
	$(call NEEDS,microshift microshift-etcd crio pinns conmon skopeo)
	tests/rig/install all
	BILGEPUMP_CRIO=1 $(NEXTEST) --ignore-default-filter openshift::

# The tests that concern a runtime, on a real CRI-O. Over the cap each one grows to 5 GiB.
test-crio:
	$(call NEEDS,crio pinns conmon skopeo)
	tests/rig/install all
	BILGEPUMP_CRIO=1 $(NEXTEST) --ignore-default-filter --test-threads 3 \
		runtime::listing::a_real_runtime runtime::simulation:: own_cluster::kubelet:: one_sweep_brings_back \
		give_up::it_takes long::give_up:: own_cluster::sunk:: long::outages:: deploy::the_daemon_set logs::logs_prints_the_very \
		own_cluster::pinning::

# FROM is the commit of an earlier release.
test-upgrade:
	tests/rig/install all
	rm -rf target/earlier && mkdir -p target/earlier && git archive $(or $(FROM),$(error set FROM)) | tar -x -C target/earlier
	CARGO_TARGET_DIR=$(CURDIR)/target env -C target/earlier deploy/build-static $(ARCH) bilgepump
	BILGEPUMP_EARLIER=$(CURDIR)/target/earlier $(NEXTEST) --ignore-default-filter upgrade::

test-tekton:
	$(call NEEDS,controller entrypoint)
	@test -f "$(TEKTON_CRDS)/300-taskrun.yaml" || { echo "$@: set TEKTON_CRDS to Tekton's config/300-crds" >&2; exit 1; }
	tests/rig/install cluster
	cargo $(AS_ROOT) test --locked --bench tekton

# Kubelet and systemd on cgroup v2. It is emulated, and takes five minutes or more.
test-guest:
	tests/rig/install all
	cargo $(AS_ROOT) test --locked --bench guest -- --nocapture

lint:
	tests/rig/install all
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- --deny warnings
	shellcheck $(SCRIPTS)
	$(WITH_TOOLS) actionlint .github/workflows/*
	$(WITH_TOOLS) cargo deny --locked check licenses bans sources
	deploy/check-version

# PARTS names some of: containerd-1.6 containerd-2 rescue-1.6 rescue-1.7 rescue-2 node simulated usual limits order
# refusal http memory dead-pods dead-pods-chart fleet pin burst admission outages soak
bench: $(if $(PARTS),,bench-week)
	tests/rig/install cluster
	deploy/build-static $(ARCH) target/static/bilgepump
	deploy/build-static $(ARCH) target/static/kubectl-bilgepump kubectl-bilgepump
	BILGEPUMP=$(CURDIR)/target/static/bilgepump cargo $(AS_ROOT) bench --locked --bench bench -- $(PARTS)

bench-week:
	cargo bench --locked --features replay --bench week

manifest:
	$(WITH_TOOLS) helm template bilgepump deploy/chart --namespace kube-system --skip-tests >deploy/bilgepump.yaml

# A tree to unpack over /usr/local, and the kubectl plugin with its krew manifest.
dist:
	tests/rig/install build
	rm -rf dist/$(DIST)
	deploy/build-static $(ARCH) dist/$(DIST)/bin/bilgepump
	install -D -m 644 -t dist/$(DIST)/lib/systemd/system deploy/host/bilgepump.service
	install -D -m 644 -t dist/$(DIST)/share/doc/bilgepump deploy/host/config.toml LICENSE
	deploy/licenses bilgepump linux $(ARCH) >dist/$(DIST)/share/doc/bilgepump/THIRD-PARTY-LICENSES
	cd dist/$(DIST)/share && mkdir -p man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d
	$(GENERATE) man >dist/$(DIST)/share/man/man1/bilgepump.1
	$(GENERATE) bash >dist/$(DIST)/share/bash-completion/completions/bilgepump
	$(GENERATE) zsh >dist/$(DIST)/share/zsh/site-functions/_bilgepump
	$(GENERATE) fish >dist/$(DIST)/share/fish/vendor_completions.d/bilgepump.fish
	deploy/archive dist $(DIST) >dist/$(DIST).tar
	gzip --no-name --force dist/$(DIST).tar
	deploy/build-static $(ARCH) dist/kubectl-$(DIST)/kubectl-bilgepump kubectl-bilgepump
	deploy/pack-plugin linux $(ARCH) dist/kubectl-$(DIST)/kubectl-bilgepump dist

# On a Mac: the plugin's two binaries, which `make release` packs if it finds them.
dist-macos:
	deploy/build-macos dist/kubectl-bilgepump-$(VERSION)-darwin

release:
	deploy/check-version "$$TAG"
	tests/rig/install release
	$(MAKE) dist ARCH=amd64
	$(MAKE) dist ARCH=arm64
	$(WITH_TOOLS) deploy/pack-release "$(REGISTRY)" dist

publish:
	tests/rig/install release
	$(WITH_TOOLS) deploy/publish "$(REGISTRY)" dist/release

# Six release builds, which is why `make test` leaves it out. It needs root.
test-packages:
	$(call NEEDS,buildah)
	$(MAKE) dist
	tests/rig/install all
	$(WITH_TOOLS) tests/rig/packages dist/$(DIST).tar.gz dist/kubectl-$(DIST).tar.gz

test-arm64:
	tests/rig/install emulator
	deploy/build-static arm64 target/arm64/bilgepump
	tests/rig/emulate target/arm64/bilgepump target/arm64/emulated/bilgepump
	BILGEPUMP=$(CURDIR)/target/arm64/emulated/bilgepump cargo test --locked --test suite

test-macos:
	deploy/build-macos --check

test-reproducible:
	tests/rig/install build
	deploy/build-static $(ARCH) target/static/bilgepump
	tests/rig/rebuild $(ARCH) target/static/bilgepump
