import ast
import email
import importlib.metadata
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PACKAGES = ["calm_jax", "common_jax", "experiments", "kernels/calm_kernels", "thcm_jax"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in ("LICENSE", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, folder)
    # This is how a disk that ignores case sees BUILD.
    shutil.copy(ROOT / "BUILD", folder / "build")
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    program = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    done = subprocess.run([sys.executable, "-c", program], cwd=source, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def described(wheel, file):
    (content,) = [wheel[name] for name in wheel if re.search(rf"dist-info/(\w+/)?{file}$", name)]
    return content.decode()


def requirements(wheel):
    metadata = email.message_from_string(described(wheel, "METADATA"))
    return list(map(Requirement, metadata.get_all("Requires-Dist")))


def test_the_wheel_holds_every_file_of_the_packages_and_no_package_called_kernels(source, wheel):
    files = [path for name in PACKAGES for path in (source / name).rglob("*") if path.is_file()]
    expected = {path.relative_to(source).as_posix().removeprefix("kernels/") for path in files}
    assert {name for name in wheel if ".dist-info/" not in name} == expected


def test_the_wheel_has_the_command_and_the_licence(wheel):
    assert "calm-jax = experiments.cli:main" in described(wheel, "entry_points.txt")
    assert "Apache License" in described(wheel, "LICENSE")


def test_all_that_the_product_imports_is_required_except_the_peers_and_rivals(wheel):
    imported = set()
    for name in filter(lambda name: name.endswith(".py"), wheel):
        for node in ast.walk(ast.parse(wheel[name])):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    imported -= {*sys.stdlib_module_names, *(Path(name).name for name in PACKAGES)}
    required = {canonicalize_name(r.name) for r in requirements(wheel) if not r.marker} | {"jaxlib"}
    providers = importlib.metadata.packages_distributions()
    lacking = {
        m for m in imported if not required & {*map(canonicalize_name, providers.get(m, []))}
    }
    assert lacking == {"interpret", "onnx", "onnxruntime", "peft", "torch"}


def test_the_lock_is_plain_pins_that_meet_every_requirement(wheel):
    lines = (ROOT / "requirements.lock").read_text().splitlines()[1:]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    for requirement in requirements(wheel):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_bazel_check_finds_a_stray_file_an_idle_test_and_a_wrong_dependency():
    check = runpy.run_path(str(ROOT / ".ci/check_bazel.py"))
    target, faults = check["Target"], check["faults"]
    targets = {
        "top": target("py_library", {"top/a.py"}, {"top/page.html"}, {"low"}),
        "low": target("py_library", {"low/b.py", "tests/test_b.py"}),
    }
    files, layers = ["top/a.py", "top/page.html", "low/b.py"], [["top"], ["low"]]
    assert faults(targets, files, layers) == []
    assert faults(targets, ["stray.py", "tests/test_b.py"], [["top", "low", "new"]]) == [
        "stray.py is in no target.",
        "tests/test_b.py is in no py_test.",
        "top depends on ['low']; the rules say [].",
        "The package new has no target.",
    ]
