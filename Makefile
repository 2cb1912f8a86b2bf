# Each target first makes .venv and installs what it needs there.
#   make demo                train the digits classifier
#   make test [DEVICE=...]   DEVICE is cuda, opencl or numpy, with an optional :index; or gpu-shaped
#   make test-quick          a minute of those, from every layer, for the edit loop
#   make test-slow           the tests that `make test` leaves out
#   make test-oclgrind       a GPU's kernels under oclgrind, which finds races and stray accesses
#   make test-compilers      compile every GPU template for AMD, Intel and NVIDIA; ARGS=sm_75 picks GPUs
#   make test-cuda-12        the CUDA back end on cuda-bindings 12, with a mock driver
#   make test-drivers        tests on Intel's and Mesa's OpenCL; ARGS=--quick runs a part
#   make test-libraries      JAX's libraries' own tests, on zyxf; ARGS="flax --sample 300" runs a part
#   make fuzz [SECONDS=60] [DEVICE=..] [ARGS=..]  random programs as kernels, against the evaluator
#   make plan-diff [ARGS=..] how the plans and kernels of the working tree differ from HEAD's
#   make docs                build the site, with the API reference, in build/docs
#   make lint                ruff, mypy and import-linter
#   make benchmark [ARGS=..] time zyxf beside JAX, or with ARGS="--peer torch" beside PyTorch
#   make benchmark-wide [ARGS=..]   the same for the wide suite: models, linear algebra, primitives and loops
#   make benchmark-sweep [ARGS=..]  time every array function and its gradient beside JAX, worst first
#   make benchmark-libraries one job in each of JAX's libraries, checked and timed beside JAX
#   make test-samples        a first program in each of many more libraries, checked against JAX
#   make benchmark-report ARGS=..  turn the JSON files of runs into the table and the chart

IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c '$(IS_RECENT)' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
PYTEST := $(BIN)/python -m pytest -n auto $(if $(DEVICE),--device $(DEVICE))
ON_DEVICE := $(if $(DEVICE),ZYXF_DEVICE=$(DEVICE))

# What `make test-quick` runs, in tests/: every layer, and few of the sweeps that compile many kernels.
QUICK := test_*.py api/test_names.py compat core graph io optim examples/test_training.py \
	transforms/test_errors.py transforms/interpreters transforms/rules transforms/saved transforms/staging \
	transforms/autodiff/test_custom_jvp.py transforms/autodiff/test_custom_vjp.py transforms/autodiff/test_derivatives.py \
	lower/test_pipeline.py lower/egraph lower/explain lower/fusion lower/ir lower/legalise lower/loops lower/plan lower/schedule \
	lower/kernels/test_panels.py lower/kernels/test_reuse.py runtime/cache runtime/driver \
	lax/test_arrays.py lax/test_convolution.py numpy/test_errors.py numpy/test_indexing.py numpy/test_shapes.py \
	nn/test_layers.py nn/test_module.py random/test_keys.py scipy/test_stats.py kernel/test_builder.py \
	debug/test_flags.py distributed/test_one_process.py

# WSL2 may have nvidia-smi off the PATH.
CUDA := $(if $(shell PATH="$$PATH:/usr/lib/wsl/lib"; nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),.venv/has-cuda)

.NOTPARALLEL:
.PHONY: demo test test-quick test-slow test-oclgrind test-compilers test-cuda-12 test-drivers test-libraries test-samples fuzz plan-diff docs lint benchmark benchmark-wide benchmark-sweep benchmark-libraries benchmark-report

demo: .venv/has-examples $(CUDA)
	@$(ON_DEVICE) $(BIN)/python examples/digits.py

test: .venv/has-dev $(CUDA)
	$(PYTEST) -m "not slow" $(ARGS)

test-quick: .venv/has-dev $(CUDA)
	$(PYTEST) -m "not slow" $(addprefix tests/,$(QUICK)) $(ARGS)

test-slow: .venv/has-dev $(CUDA)
	$(PYTEST) -m slow $(ARGS)

test-oclgrind: .venv/has-dev
	$(BIN)/python -m tests.oclgrind $(ARGS)

test-compilers: .venv/has-dev
	$(BIN)/python -m tests.compilers $(ARGS)

# The oldest that zyxf takes, and the one that PyTorch 2.10 pins.
test-cuda-12: .venv/cuda-bindings-12.8.0 .venv/cuda-bindings-12.9.4 | .venv/has-dev
	for folder in $^; do PYTHONPATH=$$folder $(BIN)/python -m pytest tests/runtime/cuda/test_versions.py || exit; done

.venv/cuda-bindings-%: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ cuda-bindings==$*

test-drivers: .venv/has-dev
	$(BIN)/python -m tests.drivers -n auto $(ARGS)

test-libraries: .venv/has-libraries $(CUDA)
	$(ON_DEVICE) $(BIN)/python -m tests.libraries $(ARGS)

test-samples: .venv/samples/has-all $(CUDA)
	$(ON_DEVICE) .venv/samples/bin/python -m benchmarks.libraries --samples $(ARGS)

fuzz: .venv/has-dev $(CUDA)
	$(BIN)/python -m tests.fuzz $(if $(SECONDS),--seconds $(SECONDS)) $(if $(DEVICE),--device $(DEVICE)) $(ARGS)

plan-diff: .venv/has-dev
	$(BIN)/python -m tests.plan_diff $(ARGS)

docs: .venv/has-docs
	$(BIN)/python docs/site/build.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/has-dev $(CUDA)
	$(ON_DEVICE) $(BIN)/python -m benchmarks $(ARGS)

benchmark-wide: .venv/has-dev $(CUDA)
	$(ON_DEVICE) $(BIN)/python -m benchmarks wide $(ARGS)

benchmark-sweep: .venv/has-dev $(CUDA)
	$(ON_DEVICE) $(BIN)/python -m tests.sweep $(ARGS)

benchmark-libraries: .venv/has-libraries $(CUDA)
	$(ON_DEVICE) $(BIN)/python -m benchmarks.libraries $(ARGS)

benchmark-report: .venv/has-dev
	@$(BIN)/python -m benchmarks.publish $(ARGS)

$(BIN)/pip:
	@$(or $(PYTHON),false) -c '$(IS_RECENT)' || \
		{ echo "zyxf needs Python 3.11 or later. Name one: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/has-examples .venv/has-docs .venv/has-dev: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@

.venv/has-libraries: tests/libraries/requirements.txt .venv/has-dev
	$(INSTALL) '.[dev]' --requirement $<
	@touch $@

# An environment on top of .venv, since some of these install a package named `tests`, which would hide ours.
SITE := -c 'import site; print(site.getsitepackages()[0])'
.venv/samples/has-all: benchmarks/libraries/samples/requirements.txt .venv/has-dev
	$(BIN)/python -m venv .venv/samples
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$(.venv/samples/bin/python $(SITE))/base.pth"
	.venv/samples/bin/python -m pip install --quiet --disable-pip-version-check --requirement $< \
		--constraint tests/libraries/requirements.txt jax==0.10.2
	@touch $@

# A failure here is not fatal, since OpenCL may still reach the GPU. The next run tries again.
.venv/has-cuda: pyproject.toml | $(BIN)/pip
	@$(INSTALL) . && $(BIN)/python -m zyxf install-cuda && touch $@ || \
		echo "*** CUDA is not set up, for the reason above. Going on without CUDA." >&2
