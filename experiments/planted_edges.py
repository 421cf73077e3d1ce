"""Measures whether THCM-CAL's edge weights find the dependencies planted in the synthetic cohort.

python -m experiments.planted_edges [--patients=3000] [--seeds=0,1,2] [--output=FILE.json]
"""

from pathlib import Path

from absl import flags

from common_jax.errors import InputError
from experiments.command_line.command import run_command
from experiments.command_line.outputs import begins, check_output, check_suffix

_PATIENTS = flags.DEFINE_integer("patients", 3000, "The cohort's size.", lower_bound=100)
_SEEDS = flags.DEFINE_list("seeds", ["0"], "Each seed draws a cohort and trains every model.")
_EPOCHS = flags.DEFINE_integer("epochs", 6, "The most epochs a model.", lower_bound=1)
_BACKBONE = flags.DEFINE_string("backbone", "google-bert/bert-base-uncased", "A BERT checkpoint.")
_SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "The patients to measure on.")
_OUTPUT = flags.DEFINE_string("output", None, "Also write every seed's figures here, as JSON.")

_EARLIER_OUTPUT = begins(r'\{\s*"format_version": \d+,\s*"backbone": .*\s*"epochs"')


def main() -> None:
    if not _SEEDS.value or not all(seed.isdecimal() for seed in _SEEDS.value):
        raise InputError(f"--seeds is {','.join(_SEEDS.value)!r}. Give whole numbers, as in 0,1,2.")
    if _OUTPUT.value:
        check_suffix(Path(_OUTPUT.value), "JSON", ".json")
        check_output(Path(_OUTPUT.value).expanduser(), _EARLIER_OUTPUT)
    import pandas as pd

    from common_jax.files import write_json
    from experiments.thcm.planted_edges_study import study

    settings = {"backbone": _BACKBONE.value, "epochs": _EPOCHS.value}
    figures = pd.concat(
        study(_PATIENTS.value, int(seed), _SPLIT.value, settings) for seed in _SEEDS.value
    )
    means = figures.drop(columns="seed").groupby(["kind", "model"], sort=False).mean()
    print(means.round(3).to_string())
    if _OUTPUT.value:
        described = settings | {"patients": _PATIENTS.value, "split": _SPLIT.value}
        write_json(
            _OUTPUT.value, {"format_version": 1, **described, "figures": figures.to_dict("records")}
        )


if __name__ == "__main__":
    run_command(main)
