"""Runs a suite, from the settings that were given to the files that it leaves."""

import contextlib
import importlib
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common_jax.errors import InputError, UserError
from experiments.benchmarks.entries import ENTRIES, chosen_entries
from experiments.benchmarks.model_configs import model_config
from experiments.benchmarks.records import SHAPES
from experiments.benchmarks.reporting.report import Report, check_report_path
from experiments.benchmarks.settings import DTYPES, STUDIES, SUITES, choose_settings
from experiments.benchmarks.timing.machine import describe_hardware
from experiments.benchmarks.timing.worker import OutOfTime, Unavailable, WorkerError, call_once
from experiments.command_line.command import check_names

_PROBE_SECONDS = 120


def run_suite(suite: str, given: Mapping[str, Any], output: Path) -> Report:
    """Writes `output`, with a table and plots beside it. `given` holds fields of `Settings`."""
    started = time.monotonic()
    if output.suffix != ".json":
        raise InputError(f"--output is {output}. Give a name that ends in .json.")
    check_report_path(output)
    check_names("studies", given.get("studies", ()), STUDIES)
    check_names("shapes", given.get("shapes", ()), SHAPES)
    check_names("precisions", given.get("precisions", ()), DTYPES)
    for model in (*given.get("models", ()), *filter(None, [given.get("model")])):
        model_config(model)
    if "earlier" in given and not Path(given["earlier"], "calm_jax").expanduser().is_dir():
        raise InputError(f"--earlier is {given['earlier']}, which holds no checkout of calm-jax.")

    hardware = _hardware(suite)
    settings = choose_settings(suite, hardware["platform"], given)
    can_run = chosen_entries(ENTRIES.get(suite, ()), settings, ())
    check_names("contenders", settings.contenders, dict.fromkeys(entry.name for entry in can_run))
    report = Report(suite, settings, hardware, output)
    report.save()
    module = importlib.import_module(f"{__package__}.{SUITES[suite].module}")
    deadline = started + (settings.deadline or math.inf)
    with contextlib.suppress(OutOfTime):
        module.run(report, deadline)
        report.finished = time.monotonic() < deadline
    report.save()
    report.save_plots()
    return report


def _hardware(suite: str) -> dict[str, Any]:
    if suite == "plan":  # which compiles in this process, and must open no accelerator
        os.environ["JAX_PLATFORMS"] = "cpu"
        return describe_hardware()
    try:
        deadline = time.monotonic() + _PROBE_SECONDS
        return call_once("jax", "timing.machine:describe_hardware", deadline=deadline)
    except (Unavailable, WorkerError) as error:
        raise UserError(f"JAX cannot open its devices: {error}.") from error
