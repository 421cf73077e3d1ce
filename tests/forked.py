"""The commands in real processes that start at once, forked from one that has only imported.

`start` stands in for that of tests/processes.py, and its result goes to the same `finish`.
"""

import multiprocessing
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

_CONTEXT = multiprocessing.get_context("forkserver")
# No module that defines a flag, or that starts JAX's backend, may be among these.
_CONTEXT.set_forkserver_preload(["tests.forked_imports"])


class Command:
    def __init__(self, *arguments):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_run, args=(writer, *arguments), daemon=True)
        with writer:
            self._process.start()
        self._log = ThreadPoolExecutor().submit(_read_all, reader)
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout):
        output = self._log.result(timeout)
        self._process.join(timeout)
        return output, None


def _read_all(reader):
    with reader, open(reader.fileno(), closefd=False) as file:
        return file.read()


def start(module, *arguments, devices=1, cwd=None, before=None):
    """`before` is a function that can be pickled, which the process calls first."""
    return Command(dict(os.environ), module, list(map(str, arguments)), devices, cwd, before)


def _run(log, environment, module, arguments, devices, cwd, before):
    import jax

    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd or ".")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", environment.get("JAX_COMPILATION_CACHE_DIR"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if before:
        before()
    sys.argv = [module, *arguments]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        # The interpreter prints the message before its exit handlers, which may abort.
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr, flush=True)
            sys.exit(1)
        raise
    finally:
        # A forked process skips the exit handlers, one of which does this.
        jax.distributed.shutdown()
