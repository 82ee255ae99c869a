PYTHON ?= python3
BIN := .venv/bin
TOOLS := .tools/bin
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/$(TOOLS):$(PATH)

.PHONY: demo test lint test-apiserver test-monitoring e2e bench mutants dist check-release stubs manifests drift lock

demo: .venv/runtime
	$(BIN)/podresources-shim demo $(ARGS)

test: .venv/dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict shim
	$(BIN)/lint-imports

test-apiserver: .venv/dev $(TOOLS)/helm
	$(BIN)/pytest --timeout=900 tests/apiserver $(ARGS)

test-monitoring: .venv/dev $(TOOLS)/helm
	tests/monitoring/install-tools $(TOOLS)
	$(BIN)/pytest tests/monitoring $(ARGS)

KUBERNETES ?= 1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3
e2e: .venv/dev $(TOOLS)/helm build/released.tar
	tests/e2e/build-image build/image.tar
	for version in $(KUBERNETES); do \
	  LAB_VERSION=$$version $(BIN)/pytest --timeout=2400 -v tests/e2e $(ARGS) || exit; \
	done

build/released.tar: # What the test of upgrades starts from.
	tests/e2e/build-image $@ lab.test/podresources-shim:0.4.0 ded6804

bench: .venv/dev $(TOOLS)/helm
	$(BIN)/python -m tests.bench $(ARGS)

# Changes the pure folders a little at a time, and lists each change that no test notices.
mutants: .venv/dev
	$(BIN)/pip install --quiet --require-hashes -r requirements/mutants.txt
	rm -rf mutants && $(BIN)/mutmut run $(ARGS) >/dev/null && $(BIN)/mutmut results

OUT ?= .
stubs: .venv/dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(OUT) --mypy_out=quiet:$(OUT) \
	  protos/shim/api/*.proto

RENDER := $(TOOLS)/helm template podresources-shim deploy/helm --namespace podresources-shim --skip-tests
RENDERED := deploy/kustomize/base/rendered.yaml deploy/kustomize/rte-sidecar/sidecar.yaml
manifests: .venv/runtime $(TOOLS)/helm
	mkdir -p $(addprefix $(OUT)/,$(dir $(RENDERED)))
	$(RENDER) > $(OUT)/deploy/kustomize/base/rendered.yaml
	$(RENDER) --set notify.nfd=false,kubelet.configz=false | $(BIN)/python deploy/render_sidecar.py \
	  > $(OUT)/deploy/kustomize/rte-sidecar/sidecar.yaml

# Fails if the committed stubs or manifests differ from what their sources give.
drift:
	rm -rf build/drift && mkdir -p build/drift
	$(MAKE) stubs manifests OUT=build/drift
	diff -r -x __init__.py -x __pycache__ build/drift/shim/api shim/api
	for file in $(RENDERED); do diff build/drift/$$file $$file || exit; done

VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' shim/__init__.py)
REPOSITORY ?= localhost/podresources-shim
IMAGE := $(REPOSITORY):$(VERSION)
IMAGE_ARCHIVE := dist/podresources-shim-$(VERSION)-image.tar
dist: .venv/runtime $(TOOLS)/helm
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .
	rm -rf build/chart && mkdir -p build && cp -r deploy/helm build/chart
	sed -i 's|repository: localhost/podresources-shim|repository: $(REPOSITORY)|' build/chart/values.yaml
	$(TOOLS)/helm package build/chart --version $(VERSION) --app-version $(VERSION) --destination dist
	if docker info >/dev/null 2>&1; then \
	  docker build --load --build-arg VERSION=$(VERSION) --tag $(IMAGE) . && docker save --output $(IMAGE_ARCHIVE) $(IMAGE); \
	else \
	  echo "No Docker engine: building with buildah, on a base made from Debian's packages."; \
	  tests/e2e/build-image $(IMAGE_ARCHIVE) $(IMAGE); \
	fi
	cd dist && sha256sum * > SHA256SUMS

# What can be checked of the release workflow without running it.
check-release: .venv/runtime $(TOOLS)/actionlint
	$(TOOLS)/actionlint .github/workflows/*.yml
	$(BIN)/pip download --quiet --dest build/arm64 --only-binary :all: --python-version 3.13 \
	  --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
	  --require-hashes -r requirements/runtime.txt -r requirements/build.txt

LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	$(LOCK) requirements/build.in -o requirements/build.txt
	$(LOCK) requirements/dev.in -o requirements/dev.txt
	$(LOCK) requirements/mutants.in -o requirements/mutants.txt

.venv/runtime: pyproject.toml requirements/runtime.txt requirements/build.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements/runtime.txt -r requirements/build.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.venv/dev: .venv/runtime requirements/dev.txt
	$(BIN)/pip install --quiet --require-hashes -r requirements/dev.txt
	touch $@

$(TOOLS)/helm $(TOOLS)/actionlint:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools -c conda-forge \
	  kubernetes-helm=4.2.0 kustomize=5.8.1 actionlint=1.7.12 shellcheck
