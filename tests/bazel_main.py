"""Bazel runs a test as a script, so this one hands its arguments to pytest."""

import sys

import pytest

if __name__ == "__main__":
    status = pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]])
    # A file whose tests are all slow has none to run.
    sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status)
