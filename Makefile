PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --quiet --disable-pip-version-check
TORCH_CPU := torch==2.13.0+cpu

.PHONY: quickstart test lint

quickstart: .venv/installed
	$(BIN)/raybeam sweep quickstart --data toy --out results

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# On Linux, PyPI's torch brings gigabytes of CUDA with it. Without a GPU, look for the CPU build
# first: where pip is set up to look, then at PyTorch's own index.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		echo "No GPU found: installing torch for the CPU."; \
		$(PIP) install --no-deps $(TORCH_CPU) 2>/dev/null \
		|| $(PIP) install --no-deps $(TORCH_CPU) --index-url https://download.pytorch.org/whl/cpu \
		|| echo "No CPU build was found, so pip will take the default one."; \
	fi
	$(PIP) install --editable ".[dev]"
	touch $@
