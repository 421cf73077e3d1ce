"""Checks, offline, that every source file is in a Bazel target, and the libraries' dependencies.

python .ci/check_bazel.py [BAZEL]
"""

import dataclasses
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("calm_jax", "common_jax", "experiments", "kernels", "tests", "thcm_jax")


@dataclasses.dataclass(frozen=True)
class Target:
    kind: str
    srcs: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()
    deps: frozenset[str] = frozenset()


def query_targets(bazel: str) -> dict[str, Target]:
    with tempfile.TemporaryDirectory() as outputs:
        startup = ["--batch", f"--output_user_root={outputs}"]
        query = ["query", "--noenable_bzlmod", "--repository_disable_download", "--output=xml"]
        xml = _output([bazel, *startup, *query, "//:all"])

    def labels(rule: ElementTree.Element, attribute: str) -> frozenset[str]:
        found = rule.iterfind(f"list[@name='{attribute}']/label")
        return frozenset(label.attrib["value"].removeprefix("//:") for label in found)

    return {
        rule.attrib["name"].removeprefix("//:"): Target(
            rule.attrib["class"], *(labels(rule, name) for name in ("srcs", "data", "deps"))
        )
        for rule in ElementTree.fromstring(xml).iter("rule")
    }


def source_files() -> list[str]:
    """Every Python file that git does not ignore, and every other file beside the code."""
    listed = _output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    return [
        path
        for path in listed.split("\0")
        if (path.endswith(".py") or path.split("/")[0] in SOURCE_FOLDERS) and (ROOT / path).exists()
    ]


def import_layers() -> list[list[str]]:
    """From the top down. A package may import those of lower layers, and no other."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    (layers,) = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    return [[name.strip() for name in layer.split("|")] for layer in layers]


def faults(
    targets: Mapping[str, Target], files: Iterable[str], layers: Sequence[Sequence[str]]
) -> list[str]:
    owned = {path for target in targets.values() for path in target.srcs | target.data}
    tested = {path for t in targets.values() if t.kind == "py_test" for path in t.srcs}
    found = []
    for path in files:
        if path not in owned:
            found.append(f"{path} is in no target.")
        elif PurePosixPath(path).match("test_*.py") and path not in tested:
            found.append(f"{path} is in no py_test.")
    for depth, layer in enumerate(layers):
        below = {name for lower in layers[depth + 1 :] for name in lower}
        for name in layer:
            if name not in targets:
                found.append(f"The package {name} has no target.")
            elif (deps := targets[name].deps) != below:
                found.append(f"{name} depends on {sorted(deps)}; the rules say {sorted(below)}.")
    return found


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def main(bazel: str = "bazel") -> None:
    targets, files = query_targets(bazel), source_files()
    if found := faults(targets, files, import_layers()):
        sys.exit("\n".join([*found, "Mend BUILD."]))
    print(f"All {len(files)} source files are in Bazel's {len(targets)} targets.")


if __name__ == "__main__":
    main(*sys.argv[1:])
