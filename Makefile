PYTHON ?= python3
BIN := .venv/bin
TOOLS := .tools/bin
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/$(TOOLS):$(PATH)

.PHONY: demo test lint test-apiserver e2e bench stubs manifests drift lock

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

KUBERNETES ?= 1.31.4 1.34.3
e2e: .venv/dev $(TOOLS)/helm
	tests/e2e/build-image build/image.tar
	for version in $(KUBERNETES); do \
	  LAB_VERSION=$$version $(BIN)/pytest --timeout=1500 -v tests/e2e $(ARGS) || exit; \
	done

bench: .venv/dev
	$(BIN)/python -m tests.bench $(ARGS)

OUT ?= .
stubs: .venv/dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(OUT) --mypy_out=quiet:$(OUT) \
	  protos/shim/api/*.proto

manifests: $(TOOLS)/helm
	mkdir -p $(OUT)/deploy/kustomize/base
	$(TOOLS)/helm template podresources-shim deploy/helm --namespace podresources-shim \
	  > $(OUT)/deploy/kustomize/base/rendered.yaml

# Fails if the committed stubs or the kustomize base differ from what their sources give.
drift:
	rm -rf build/drift && mkdir -p build/drift
	$(MAKE) stubs manifests OUT=build/drift
	diff -r -x __init__.py -x __pycache__ build/drift/shim/api shim/api
	diff build/drift/deploy/kustomize/base/rendered.yaml deploy/kustomize/base/rendered.yaml

LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	$(LOCK) requirements/build.in -o requirements/build.txt
	$(LOCK) requirements/dev.in -o requirements/dev.txt

.venv/runtime: pyproject.toml requirements/runtime.txt requirements/build.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements/runtime.txt -r requirements/build.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.venv/dev: .venv/runtime requirements/dev.txt
	$(BIN)/pip install --quiet --require-hashes -r requirements/dev.txt
	touch $@

$(TOOLS)/helm:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools -c conda-forge \
	  kubernetes-helm=4.2.0 kustomize=5.8.1
