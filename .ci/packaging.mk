# Checks of the ways in which the project is built and installed.

PYTHON ?= python3
BAZEL ?= .venv-bazel/bin/bazel

.PHONY: check-bazel check-install lock wheels

.venv-bazel/bin/bazel:
	@command -v micromamba >/dev/null || \
		{ echo "check-bazel needs Bazel 7: name it with BAZEL=, or install micromamba."; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-bazel" --channel conda-forge 'bazel=7'

# conda-forge's Bazel needs the Java that comes with it.
check-bazel: $(filter .venv-bazel/%,$(BAZEL))
	$(if $^,JAVA_HOME="$(CURDIR)/.venv-bazel/lib/jvm") $(PYTHON) .ci/check_bazel.py $(BAZEL)

check-install: | $(UV)
	UV=$(UV) .ci/check_install

# A local build's suffix, as in 2.13.0+cpu, is dropped: the plain version matches every build.
lock:
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/pip install --quiet --no-compile --editable '.[test]'
	{ echo '# The versions that CI installs, for `pip install -c`. `make lock` writes this file.'; \
		.venv-lock/bin/pip list --format=freeze --exclude-editable --exclude pip | sed 's/+.*//'; \
	} > requirements.lock
	rm -rf .venv-lock

# For a Linux machine with no network. HAVE is a file with its `pip list --format=freeze`, whose
# versions stay wherever they will do.
THEIR_PYTHON ?= 3.12
THEIR_PROCESSOR ?= x86_64
wheels: | $(UV)
	@test -f "$(HAVE)" || { echo "Give HAVE=FILE, with that machine's 'pip list --format=freeze'."; exit 1; }
	rm -rf wheels && mkdir wheels
	tr 'A-Z_' 'a-z-' <"$(HAVE)" | tee wheels/have.txt >wheels/needed.txt
	$(UV) pip compile --quiet --no-annotate --no-header --python-version $(THEIR_PYTHON) \
		--python-platform $(THEIR_PROCESSOR)-manylinux_2_28 --output-file wheels/needed.txt setup.py
	grep -vxFf wheels/have.txt wheels/needed.txt | xargs -r .venv-uv/bin/pip download --quiet \
		--no-deps --only-binary=:all: --python-version $(THEIR_PYTHON) --dest wheels \
		$(foreach libc,_2_28 _2_27 _2_24 2014,--platform manylinux$(libc)_$(THEIR_PROCESSOR))
	.venv-uv/bin/pip wheel --quiet --no-deps --wheel-dir wheels .
	@echo "Copy wheels/ there, and run: pip install --no-index --no-deps wheels/*.whl"
