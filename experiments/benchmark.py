"""Benchmarks on random weights at real models' shapes. They need no network and no data.

    python -m experiments.benchmark --suite=NAME [--output=FILE.json]

attention    our kernel against dense masked attention and, on a GPU, the packed kernels
training     a whole update against transformers + PEFT
scoring      scoring a cohort against the same
scaling      over components, length, imbalance, model size and devices
pairs        a CALM² step against a CALM step, on 50 components
thcm         the acyclicity penalty and a THCM-CAL step against PyTorch
plan         memory and collectives of a step, compiled for an accelerator that need not be here
accelerator  checks the kernels on this device, then the main comparisons, within 8 minutes

A Markdown table and plots are written beside the JSON. The peers need torch and peft. A suite
refuses the flags that it would not read.
"""

import dataclasses
from pathlib import Path

from absl import flags

from common_jax.errors import InputError, UserError
from experiments.benchmarks.settings import SUITES, Settings, check_flags
from experiments.command_line.command import run_command

flags.DEFINE_enum("suite", None, list(SUITES), "What to measure.")
flags.DEFINE_string("output", None, "The JSON file; by default runs/benchmarks/SUITE.json.")

flags.DEFINE_string(
    "model",
    None,
    "SmolLM2-135M (the default on a CPU), Qwen3-0.6B (elsewhere), Qwen3-1.7B, Qwen3-8B, "
    "gemma-3-4b, Phi-3.5-mini, or a folder with a config.json.",
)
flags.DEFINE_integer("layers", None, "Keep this many layers; 0 keeps all.", lower_bound=0)
flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], "By default float32 to time a CPU.")
flags.DEFINE_integer("lora_rank", None, "Of the adapters, on all projections.", lower_bound=1)
flags.DEFINE_float("lora_dropout", None, "Of the adapters.", lower_bound=0, upper_bound=0.99)
flags.DEFINE_integer("token_budget", None, "The tokens in a device's row.", lower_bound=1)
flags.DEFINE_boolean("remat", None, "Recompute each layer in the backward pass.")

flags.DEFINE_list("shapes", None, "Of the records: notes, questions.")
flags.DEFINE_list(
    "contenders",
    None,
    "Whom to compare with; `ours` alone compares with nobody. Whole steps: grouped, packed, "
    "padded, unshared, dense, in scoring distinct, and on a GPU varlen, compiled. Attention: "
    "sdpa, dense, and on a GPU varlen, cudnn, flex, xla. thcm: plain, tuned, looped.",
)
flags.DEFINE_integer("records", None, "In a training step.", lower_bound=1)
flags.DEFINE_integer("scored_records", None, "In the cohort that is scored.", lower_bound=2)
flags.DEFINE_integer(
    "sample_records",
    None,
    "In a round of a slow contender: in training, those that read a record at a time; in "
    "scoring, those that share no prefixes.",
    lower_bound=2,
)
flags.DEFINE_integer("repeats", None, "Timed rounds for each contender.", lower_bound=1)
flags.DEFINE_integer("steps", None, "Training steps in a round.", lower_bound=1)
flags.DEFINE_integer("calls", None, "Calls of attention or acyclicity in a round.", lower_bound=1)
flags.DEFINE_multi_integer(
    "group_tokens",
    None,
    "The tokens in a group of the grouped peer. Given several times, the fastest is used.",
    lower_bound=1,
)
flags.DEFINE_integer("row_tokens", None, "attention: the middle row length.", lower_bound=64)
flags.DEFINE_list("studies", None, "scaling: components, length, imbalance, model, weak, strong.")
flags.DEFINE_list("models", None, "scaling: the models of the study of size.")
flags.DEFINE_integer("devices", None, "plan: the devices. scaling: the most.", lower_bound=1)
flags.DEFINE_integer("fsdp", None, "plan: this axis of the mesh.", lower_bound=1)
flags.DEFINE_integer("tensor", None, "plan: this axis of the mesh.", lower_bound=1)
flags.DEFINE_enum("accelerator", None, ["h100", "v5e", "v6e", "cpu"], "plan: what to compile for.")
flags.DEFINE_integer("deadline", None, "Stop timing after this many seconds.", lower_bound=1)
flags.DEFINE_integer("seed", None, "Of the weights and the records.", lower_bound=0)


def main() -> None:
    values = flags.FLAGS.flag_values_dict()
    suite = values["suite"]
    if suite is None:
        raise InputError(f"Choose a suite with --suite={'|'.join(SUITES)}.")
    given = {
        field.name: tuple(value) if isinstance(value, list) else value
        for field in dataclasses.fields(Settings)
        if (value := values.get(field.name)) not in (None, [])
    }
    check_flags(suite, given)
    from experiments.benchmarks.suites import run_suite

    output = Path(values["output"] or f"runs/benchmarks/{suite}.json").expanduser()
    report = run_suite(suite, given, output)
    print(f"{report.text()}\nSaved {report.path}, with its table and plots beside it.")
    if faults := report.faults():
        raise UserError("\n".join(["Some results cannot be trusted.", *faults]))


if __name__ == "__main__":
    run_command(main)
