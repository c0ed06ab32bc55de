PYTHON ?= python3
BIN := .venv/bin
PIP = $(@D)/bin/pip --quiet --disable-pip-version-check
TORCH_CPU := torch==2.13.0+cpu
DATA ?= toy
EXTRAS ?= aws

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: quickstart install test test-integration test-slow test-oldest test-core lint weed rehearsal check-links

quickstart: .venv/has-base
	$(BIN)/raybeam sweep quickstart --data toy --out results

# EXTRAS are those of pyproject.toml, as in `make install EXTRAS=aws,encoders`.
install: .venv/has-$(EXTRAS)

test: .venv/has-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Kills, S3, trackers, a notebook, and real pretrained models, which it downloads.
test-integration: .venv/has-integration
	$(BIN)/pytest -m integration

test-slow: .venv/has-test
	$(BIN)/pytest -m slow

# The quick tests, with the oldest version of each dependency that pyproject.toml allows. Use the
# oldest Python too, as these versions have no wheels for later ones.
test-oldest: .venv-oldest/has-test
	.venv-oldest/bin/pytest --numprocesses 2 --dist loadfile

# The compiled core's tests under AddressSanitizer and UndefinedBehaviorSanitizer, with its own
# bounds checks on, and also in the vector widths of other processors. Then those of its threads
# under ThreadSanitizer. For GCC on Linux.
test-core: .venv/has-test
	RAYBEAM_TEST_ALL_SHAPES=1 ASAN_OPTIONS=detect_leaks=0 \
	RAYBEAM_CXXFLAGS="-O1 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover" \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/pytest --capture sys --ignore tests/kernels/test_build.py tests/kernels
	OMP_NUM_THREADS=1 TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1" \
	RAYBEAM_CXXFLAGS="-O1 -g1 -fsanitize=thread" LD_PRELOAD="$$($(CXX) -print-file-name=libtsan.so)" \
	$(BIN)/python -m pytest --capture sys -k "not forked" tests/kernels/test_threads.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find raybeam/kernels/cpp -type f)
	$(BIN)/python tests/kernels/compile_all.py
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# SeaweedFS, a real S3 server. Without it, the tests of S3 are skipped.
weed: .tools/bin/weed

.tools/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge seaweedfs

# The real `ray up` with both cluster files, to hosts in namespaces. For root, on Debian or Ubuntu.
rehearsal: install .venv/has-test weed
	which sshd rsync tmux ip >/dev/null \
	|| { apt-get update -qq && apt-get install -qq -y openssh-server rsync tmux iproute2; }
	$(BIN)/pytest -m slow tests/sweeps/test_machines.py
	PYTHONPATH=tests unshare --net --pid --fork --kill-child --mount-proc \
		$(BIN)/python -u -m rehearsal "$(DATA)"

# For the head of a cluster. `ray up` copies a link and not its target, and a dangling link keeps the
# autoscaler from setting up any worker. Ray never deletes a file that it has copied, so we do.
check-links:
	@links=$$(find ~/inputs raybeam searchspaces -xtype l -print -delete) && [ -z "$$links" ] || { \
		printf '%s\n' "These links point to files that are not on the cluster:" "$$links" \
			"In your checkout, replace each with a copy (cp -RL). Then run ray up again."; \
		exit 1; }

# On Linux, PyPI's torch brings gigabytes of CUDA with it. Without a GPU, look for the CPU build
# first: where pip is set up to look, then at PyTorch's own index.
.venv/has-torch .venv-oldest/has-torch: pyproject.toml
	$(PYTHON) -m venv $(@D)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		echo "No GPU found: installing torch for the CPU."; \
		$(PIP) install --no-deps $(TORCH_CPU) 2>/dev/null \
		|| $(PIP) install --no-deps $(TORCH_CPU) --index-url https://download.pytorch.org/whl/cpu \
		|| echo "No CPU build was found, so pip will take the default one."; \
	fi
	touch $@

# Each job installs only the extras that it needs.
.venv/has-%: .venv/has-torch
	$(PIP) install --editable "$(subst [base],,.[$*])"
	touch $@

.venv-oldest/has-test: .venv-oldest/has-torch tests/lower_bounds.py
	$(PIP) install --editable ".[test]" $$($(PYTHON) tests/lower_bounds.py)
	touch $@
