"""Describes what a release offers: names, arguments, attributes, flags, configs and their keys.

python -m tests.release.interface > tests/release/interface_N.json

Run it with the release itself, and then delete the members that its docs do not show.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"
COMMANDS = ("run", "predict", "sweep", "benchmark", "structure", "planted_edges")
PACKAGES = (
    *("calm_jax", "thcm_jax", "calm_kernels"),
    *("common_jax.backbones", "common_jax.data.synthetic"),
)
PATHS = (
    "calm_jax.token_cache.reusing_tokens",
    "calm_kernels.counter_hash.grid_bits",
    "thcm_jax.propositions.language_model.LanguageModelExtractor",
    "thcm_jax.propositions.section_score.KEYWORDS",
    "common_jax.backbones.text_vectors.TextEncoder",
    "common_jax.data.notes.section_table.split_notes",
    "common_jax.data.cohorts.sources.read_cohort",
    "common_jax.data.cohorts.sources.SOURCES",
    "common_jax.data.admissions.sources.SOURCES",
    "common_jax.training.topologies.abstract_devices",
    "common_jax.files.atomic_file",
    "experiments.calm.comparison.compare_runs",
    "experiments.configs.defaults.calm_config",
    "experiments.configs.defaults.thcm_config",
)
_OURS = ("calm_jax", "thcm_jax", "calm_kernels", "common_jax", "experiments")


def public_paths():
    errors = importlib.import_module("common_jax.errors")
    exported = [f"{name}.{x}" for name in PACKAGES for x in importlib.import_module(name).__all__]
    classes = [f"{errors.__name__}.{x}" for x, _ in inspect.getmembers(errors, inspect.isclass)]
    return [*exported, *PATHS, *classes]


def arguments(function):
    """As in a signature: `a`, `b=` if it is optional, and `*` or `*rest` before those by name."""
    bare = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else ...)
        for x in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")[1:-1]


def members(value):
    """The public methods that our own classes define, with their arguments, and the attributes."""
    kind = value if inspect.isclass(value) else type(value)
    ours = [each for each in kind.__mro__ if each.__module__.startswith(_OURS)]
    names = {name for each in (*ours, value) for name in getattr(each, "__dict__", ())}
    names |= {name for each in ours for name in inspect.get_annotations(each)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    found = {}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        if not (is_method and member.__module__.startswith("sklearn")):
            found[name] = arguments(member) if is_method else None
    return found


def describe_path(path):
    value = pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
    if inspect.isclass(value) and issubclass(value, Exception):
        return {"bases": [each.__name__ for each in value.__mro__]}
    if inspect.isclass(value):
        return {"arguments": arguments(value), "members": members(value)}
    if path.endswith("SOURCES"):
        options = {name: [x.name for x in dataclasses.fields(each)] for name, each in value.items()}
        return {"options": options}
    return {"arguments": arguments(value)} if callable(value) else {}


def describe_objects():
    """The members of fitted estimators, and of what their methods return."""
    from calm_jax import CalmClassifier
    from common_jax.data.cohorts.sources import read_cohort
    from thcm_jax import ThcmPredictor

    def load(estimator, folder):
        records = pd.read_csv(folder / "input.csv", dtype=str, keep_default_na=False)
        return estimator.load(folder / "model", backbone=folder / "base"), records

    calm, records = load(CalmClassifier, FIXTURES / "calm")
    thcm, history = load(ThcmPredictor, FIXTURES / "thcm")
    explainer = calm.explain(records)
    objects = {
        "CalmClassifier.load": calm,
        "CalmClassifier.explain": explainer,
        "CalmClassifier.explain().influence": explainer.influence(),
        "ThcmPredictor.load": thcm,
        "ThcmPredictor.calibration_": thcm.calibration_,
        "ThcmPredictor.graph": thcm.graph(history),
        "ThcmPredictor.trajectories": thcm.trajectories(history)[0],
        "read_cohort": read_cohort("table", FIXTURES / "calm/stays.csv", label="died"),
    }
    return {name: members(value) for name, value in objects.items()}


def command_flags(name):
    command = [sys.executable, "-m", f"experiments.{name}", "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.findall(r"^ +--(?:\[no\])?(\w+):", text, re.M)


def built_in(name):
    """The config that `--config=NAME.py` or `--config=NAME.py:DATA` gives."""
    module, *data = name.replace(".py", "").split(":")
    return importlib.import_module(f"experiments.configs.{module}").get_config(*data)


def config_names():
    folder = Path(importlib.import_module("experiments.configs").__file__).parent
    files = sorted(path.name for path in folder.glob("*_*.py") if "get_config" in path.read_text())
    return [file + data for file in files for data in ("", ":DATA")]


def describe_release():
    return {
        "paths": {path: describe_path(path) for path in public_paths()},
        "objects": describe_objects(),
        "flags": {name: command_flags(name) for name in COMMANDS},
        "configs": {name: built_in(name).to_dict() for name in config_names()},
    }


if __name__ == "__main__":
    parts = (
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(x)}" for name, x in entries.items())
        + "\n}"
        for part, entries in describe_release().items()
    )
    print("{" + ",\n".join(parts) + "}")
