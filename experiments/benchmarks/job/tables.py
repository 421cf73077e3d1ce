"""Reads the table and fetches the backbone that the settings name, since workers are offline."""

from pathlib import Path

import huggingface_hub

from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.lora import initial_adapters
from common_jax.data.splits import SPLITS
from common_jax.errors import InputError
from experiments.benchmarks.calm.job import lora_of
from experiments.benchmarks.job.table import Part, TableJob
from experiments.benchmarks.reporting.report import Report
from experiments.calm.run import read_data
from experiments.command_line.config_flag import load_config


def table_job(report: Report) -> TableJob:
    """It also names the table and the backbone as the report's subject."""
    settings = report.settings
    cohort = read_data(load_config(settings.data))
    if len(cohort.classes) != 2:
        raise InputError(f"--data has {len(cohort.classes)} classes. This suite needs two.")
    spec, _ = load_without_weights(settings.backbone, settings.layers or None)
    folder = Path(settings.backbone).expanduser()
    if not folder.is_dir():
        wanted = ["config.json", "model*.safetensors*", "tokenizer*", "vocab.*", "merges.txt"]
        folder = Path(huggingface_hub.snapshot_download(settings.backbone, allow_patterns=wanted))
    lora = lora_of(spec, settings)
    # Plain strings, which another release can unpickle.
    parts = (Part(x.texts.map(str), x.labels, x.groups) for x in map(cohort.part, SPLITS))
    train, validation, test = parts
    data = Path(settings.data.partition(":")[0]).stem
    report.subject = f"{settings.layers or 'All'} layers of {settings.backbone} on {data}"
    adapters = initial_adapters(spec, lora, settings.seed)
    return TableJob(settings, folder, train, validation, test, adapters)
