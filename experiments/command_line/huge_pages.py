"""Huge pages for XLA's CPU backend, which allocates a step's whole workspace anew each step.

Faulting that in 4 kB at a time takes about a seventh of the step.
"""

import os
import platform
import sys

_HUGE_PAGES = "glibc.malloc.hugetlb"


def huge_page_environment() -> dict[str, str]:
    """This process's environment, with malloc told to ask for them unless the user has chosen."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or _HUGE_PAGES in tunables:
        return dict(os.environ)
    return os.environ | {"GLIBC_TUNABLES": f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")}


def restart_with_huge_pages(module: str) -> None:
    """Starts `python -m module` again in that environment: glibc reads it only at the start."""
    environment = huge_page_environment()
    # Under a debugger or in a notebook, the process is not ours to replace.
    if sys.orig_argv[1:3] == ["-m", module] and environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
