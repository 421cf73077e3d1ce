import os
import signal
from importlib import metadata, util
from pathlib import Path

import pytest
from hypothesis import settings

# Pallas's interpreter runs JAX from inside callbacks, which deadlocks if XLA has too few threads.
os.environ.setdefault("PJRT_NPROC", str(max(4, os.cpu_count() or 1)))

# Most of the suite's time goes to compiling programs that run for milliseconds. An environment
# that can compile for an accelerator keeps the compiler as users have it.
if not (metadata.entry_points(group="jax_plugins") or util.find_spec("libtpu")):
    _FLAGS = ["--xla_backend_optimization_level=0"]
    # The older code generator takes half the time. XLA aborts on a flag that it does not know.
    if metadata.version("jaxlib").startswith("0.10."):
        _FLAGS += [
            "--xla_cpu_use_fusion_emitters=false",
            "--xla_llvm_disable_expensive_passes=true",
        ]
    os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
    # JAX finds a program by its code and the compiler's version, so later runs can reuse them.
    _PROGRAMS = Path(__file__).parent.parent / ".test-programs"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_PROGRAMS))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")

# A shell starts background jobs with Ctrl-C ignored, which the product respects and tests send.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def caches_of_this_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def open_umask():
    """A umask that hides nothing."""
    earlier = os.umask(0)
    yield
    os.umask(earlier)


@pytest.fixture
def home_without_a_cache(tmp_path, monkeypatch):
    """The empty home folder of a user who has asked for no cache."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("CALM_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CALM_TEST_DATA")
    if not folder:
        pytest.skip("CALM_TEST_DATA does not name the folder of open data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    from tests.tiny_checkpoint import save_checkpoint

    return save_checkpoint(tmp_path_factory.mktemp("backbone"))
