# Each target sets up what it needs under this directory. EXECUTORCH picks the release: 1.6, 1.5 or 1.4.
EXECUTORCH ?= 1.6
PYTHON ?= python3
JOBS ?= 2
PROGRAMS ?= 2000
GRAPHS ?= 500
SEED ?= 0

VENV := .venv-$(EXECUTORCH)
BIN := $(VENV)/bin
NEXT := .venv-next-torch
UV := .tools/uv/bin/uv
CONSTRAINTS := constraints/$(EXECUTORCH).txt
# Without bytecode, each import of torch and ExecuTorch takes three times as long.
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraint $(CONSTRAINTS)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal

ifeq ($(wildcard $(CONSTRAINTS)),)
$(error EXECUTORCH=$(EXECUTORCH) is not supported; choose 1.6, 1.5 or 1.4)
endif

.PHONY: verify test test-release test-next-torch test-slow test-patches test-vgf test-generated test-upstream
.PHONY: test-ethos-u test-layouts opinfo mutants test-operators test-assumptions test-retrace lint models zoo compare bench clean

verify: $(VENV)/ready
	$(BIN)/python scripts/verify_arm.py examples/strided_conv.py --target TOSA-1.1+INT+shape

test: $(VENV)/ready
	$(PYTEST) -m "not slow and not sweep and not patches and not vgf"

# The part of `make test` that depends most on the release.
test-release: $(VENV)/ready
	$(PYTEST) -m "not slow and not sweep" tests/passes tests/upstream tests/lowering/test_corpus.py

# arm_passes.symbolic on a torch that no ExecuTorch takes yet. tests/conftest.py needs ExecuTorch.
test-next-torch: $(NEXT)/ready
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(NEXT)/bin/python -m pytest -q -m "not slow" \
		--confcutdir tests/symbolic tests/symbolic

test-slow: $(VENV)/models
	UV=$(abspath $(UV)) $(PYTEST) -m slow

test-patches: $(VENV)/ready
	$(PYTEST) -m patches --dist loadfile tests/patches

test-vgf: $(VENV)/vgf
	bash scripts/install_vulkan.sh
	ARM_PASSES_VULKAN_PREFIX=$(abspath .tools/vulkan) $(PYTEST) -m vgf tests/buckets

test-ethos-u: $(VENV)/ready
	$(PYTEST) tests/generated/test_ethos_u.py --programs $(GRAPHS) --programs-seed $(SEED)

test-generated: $(VENV)/ready
	$(PYTEST) tests/generated/test_programs.py --programs $(PROGRAMS) --programs-seed $(SEED)

test-layouts: $(VENV)/ready
	$(PYTEST) tests/generated/test_layouts.py --programs $(GRAPHS) --programs-seed $(SEED)

opinfo: $(VENV)/ready
	$(PYTEST) tests/sweeps/opinfo.py $(ARGS)

mutants: $(VENV)/ready
	$(PYTEST) tests/sweeps/mutants.py $(ARGS)

test-operators: $(VENV)/ready
	$(PYTEST) -m sweep tests/passes $(ARGS)

test-assumptions: $(VENV)/ready
	$(PYTEST) -m sweep tests/assumptions $(ARGS)

test-retrace: $(VENV)/models
	$(PYTEST) -m sweep tests/upstream/test_retrace.py

test-upstream: $(VENV)/ready
	$(BIN)/python scripts/compare_upstream_suite.py $(ARGS)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

models: $(VENV)/models
	$(BIN)/python examples/check_models.py $(ARGS)

compare: $(VENV)/ready
	$(BIN)/python -m benchmarks.corpus $(ARGS)

zoo: $(VENV)/zoo
	$(BIN)/python -m benchmarks.zoo.run $(ARGS)

bench: $(VENV)/models $(VENV)/zoo
	$(BIN)/python -m benchmarks.run $(ARGS)

clean:
	rm -rf .venv-* .tools build dist

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet uv==0.13.15

$(VENV)/ready: pyproject.toml $(wildcard constraints/*.txt) | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/uv/bin/python $(VENV)
	$(INSTALL) --editable ".[dev,ethos-u]"
	touch $@

$(NEXT)/ready: pyproject.toml $(wildcard constraints/*.txt) | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/uv/bin/python $(NEXT)
	$(UV) pip install --quiet --python $(NEXT)/bin/python --constraint constraints/next-torch.txt \
		torch numpy hypothesis pytest pytest-xdist
	$(UV) pip install --quiet --python $(NEXT)/bin/python --no-deps --editable .
	touch $@

$(VENV)/models $(VENV)/vgf $(VENV)/zoo: $(VENV)/ready
	$(INSTALL) --editable ".[dev,ethos-u,$(notdir $@)]"
	touch $@
