# Checks of the ways in which the project is built and installed.

PYTHON ?= python3
BAZEL ?= .venv-bazel/bin/bazel

.PHONY: check-bazel check-install lock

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
