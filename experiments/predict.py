"""Scores new records with a saved model of either kind, a bounded number at a time.

python -m experiments.predict --model=DIR/model --input=FILE --output=FILE.csv
"""

import logging
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags

from common_jax.data.reading.read_options import OPTION_HELP, OPTION_TYPES
from common_jax.errors import InputError
from experiments.command_line.command import (
    enable_compilation_cache,
    restart_with_huge_pages,
    run_command,
)
from experiments.command_line.language_model_flags import define_language_model_flags

logger = logging.getLogger(__name__)

_MODEL = flags.DEFINE_string("model", None, "A saved model's folder.", required=True)
_INPUT = flags.DEFINE_string("input", None, "The records, in the form trained on.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write.", required=True)
_BACKBONE = flags.DEFINE_string("backbone", None, "Where the base checkpoint is, if it has moved.")
_FSDP = flags.DEFINE_integer("fsdp", None, "Devices that split the frozen weights.")
_TENSOR = flags.DEFINE_integer("tensor", None, "Devices that split the heads and the MLP.")
_DEFINE: dict[type, Any] = {str: flags.DEFINE_string, int: flags.DEFINE_integer}
_READING = [_DEFINE[kind](name, None, OPTION_HELP[name]) for name, kind in OPTION_TYPES.items()]
_ID = flags.DEFINE_string("id", None, "A table's id column, if not the one in training.")
_CHUNK = flags.DEFINE_integer("chunk_rows", None, "The input rows held at once.", lower_bound=1)

_BUDGET = flags.DEFINE_integer("token_budget", None, "CALM: the most tokens on a device at once.")
_EPSILON = flags.DEFINE_float("epsilon", None, "THCM-CAL: the share of codes that sets may miss.")
_GRAPHS = flags.DEFINE_string("graphs", None, "THCM-CAL: a folder for the patients' graphs.")
_CONFORMAL = flags.DEFINE_string(
    "conformal", None, "THCM-CAL: risk_control, pooled, per_code or none."
)
_language_model = define_language_model_flags(prefix="llm_")

_NOT_FOR = {
    "calm": ("epsilon", "conformal", "graphs", "llm_endpoint"),
    "thcm": ("token_budget",),
}


def main() -> None:
    folder, records, output = (Path(f.value).expanduser() for f in (_MODEL, _INPUT, _OUTPUT))
    graphs = Path(_GRAPHS.value).expanduser() if _GRAPHS.value else None
    _check_output(output, records, folder)
    # As an exception, SIGTERM lets the unfinished output be cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    enable_compilation_cache()
    from common_jax.stored_model import read_model

    kind = read_model(folder).kind
    if misplaced := [name for name in _NOT_FOR[kind] if flags.FLAGS[name].present]:
        raise InputError(f"--{misplaced[0]} is for the other kind of model. Leave it out.")
    reading = _given((flag.name, flag) for flag in _READING)
    reading |= _given([("id" if kind == "calm" else "patient", _ID)])
    machine = _given([("backbone", _BACKBONE), ("fsdp_axis", _FSDP), ("tensor_axis", _TENSOR)])
    machine |= _given([("chunk_rows", _CHUNK)])
    if kind == "calm":
        from experiments.calm.predict import predict_calm

        machine |= _given([("token_budget", _BUDGET)])
        count = predict_calm(folder, records, output, reading, **machine)
    else:
        from experiments.thcm.predict import predict_thcm

        extras = _given([("epsilon", _EPSILON), ("conformal", _CONFORMAL)])
        extras |= {"graphs": graphs, **machine, **_extractor()}
        count = predict_thcm(folder, records, output, reader_overrides=reading, **extras)
    logger.info(f"Wrote {count:,} predictions to {output}.")


def _given(named: Iterable[tuple[str, flags.FlagHolder]]) -> dict[str, Any]:
    return {name: flag.value for name, flag in named if flag.value is not None}


def _extractor() -> dict[str, Any]:
    """A stored model never names a server, so notes go only where the user says."""
    options = _language_model()
    if not options["endpoint"]:
        return {}
    from thcm_jax.propositions.language_model import LanguageModelExtractor

    return {"extractor": LanguageModelExtractor(**options)}


def _check_output(output: Path, records: Path, folder: Path) -> None:
    if not output.exists():
        return
    if records.exists() and output.samefile(records):
        raise InputError(f"--output would overwrite the input, {records}. Choose another file.")
    if output.resolve().parent == folder.resolve() and output.suffix != ".csv":
        raise InputError(f"--output would overwrite {output}, in the model. Choose another file.")


if __name__ == "__main__":
    restart_with_huge_pages("experiments.predict")
    run_command(main)
