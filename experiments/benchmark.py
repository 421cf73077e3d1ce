"""Benchmarks on random weights at real models' shapes, or with --data on a real model and table.

    python -m experiments.benchmark --suite=NAME [--output=FILE.json]

attention    our kernel against dense masked attention and, on a GPU, the packed kernels
training     a whole update against transformers + PEFT
scoring      scoring a cohort against the same
reading      a frozen backbone's states against transformers and ONNX Runtime, and on one core
fit          the convex fit against scikit-learn, and on a large table of random states
latency      one record's prediction, and a new process's first training step
job          whole jobs from a table to a report, against transformers
scaling      time, memory and utilisation as records, rows, models and meshes grow
accuracy     test AUC-PR against compute, over depth, training records and fine-tuning
pairs        a CALM² step against a CALM step, on 50 components
thcm         the acyclicity penalty and a THCM-CAL step against PyTorch
plan         memory and collectives of a step, compiled for an accelerator that need not be here
accelerator  checks the kernels on this device, then the main comparisons that fit in 8 minutes

A Markdown table and plots are written beside the JSON. The peers need torch, peft and
onnxruntime. A suite refuses the flags that it would not read.
"""

import contextlib
import dataclasses
import math
import typing
from pathlib import Path
from typing import Any

from absl import flags

from common_jax.errors import InputError, UserError
from experiments.benchmarks.settings import SUITES, Settings, check_flags
from experiments.command_line.command import run_command

_SUITE = flags.DEFINE_enum("suite", None, list(SUITES), "What to measure.")
_OUTPUT = flags.DEFINE_string(
    "output", None, "The JSON file; by default runs/benchmarks/SUITE.json."
)


def _define(field: dataclasses.Field) -> flags.FlagHolder:
    """A setting's flag. It has no default, since the suite and the device decide that."""
    name, limits = field.name, field.metadata
    if "choices" in limits:
        return flags.DEFINE_enum(name, None, limits["choices"], limits["help"])
    if name == "group_tokens":
        return flags.DEFINE_multi_integer(name, None, limits["help"], lower_bound=1)
    if field.type in (int, float):
        number: Any = flags.DEFINE_integer if field.type is int else flags.DEFINE_float
        return number(name, None, limits["help"], limits.get("least", 1), limits.get("most"))
    others: dict[Any, Any] = {str: flags.DEFINE_string, bool | None: flags.DEFINE_bool}
    return others.get(field.type, flags.DEFINE_list)(name, None, limits["help"])


_FLAGS = {field: _define(field) for field in dataclasses.fields(Settings) if field.metadata}


def main() -> None:
    if (suite := _SUITE.value) is None:
        raise InputError(f"Choose a suite with --suite={'|'.join(SUITES)}.")
    values = {field: flag.value for field, flag in _FLAGS.items() if flag.value not in (None, [])}
    check_flags(suite, (field.name for field in values))
    given = {field.name: _parsed(field, value) for field, value in values.items()}
    from experiments.benchmarks.suites import run_suite

    output = Path(_OUTPUT.value or f"runs/benchmarks/{suite}.json").expanduser()
    report = run_suite(suite, given, output)
    print(f"{report.text()}\nSaved {report.path}, with its table and plots beside it.")
    if faults := report.faults():
        raise UserError("\n".join(["Some results cannot be trusted.", *faults]))


def _parsed(field: dataclasses.Field, value: Any) -> Any:
    """A flag's value as its setting's type. Numbers that were listed with commas are sorted."""
    if not isinstance(value, list):
        return value
    kind, most = typing.get_args(field.type)[0], field.metadata.get("most", math.inf)
    if isinstance(value[0], kind):
        return tuple(value)
    with contextlib.suppress(ValueError):
        if all(0 < kind(text) <= most for text in value):
            return tuple(sorted(set(map(kind, value))))
    raise InputError(
        f"--{field.name} takes positive numbers, separated by commas, not {','.join(value)!r}. "
        f"{field.metadata['help']}"
    )


if __name__ == "__main__":
    run_command(main)
