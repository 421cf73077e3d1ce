"""Scores a saved model of any kind on a labelled file, and writes the report and the metrics.

python -m experiments.evaluate --model=DIR/model --input=FILE --workdir=DIR [--where=COLUMN=VALUE]
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags

from common_jax.errors import InputError
from experiments.command_line import outputs
from experiments.command_line.command import model_side, run_command
from experiments.command_line.model_flags import ModelFlags

logger = logging.getLogger(__name__)

_MODEL = ModelFlags(labelled=True)
_WORKDIR = flags.DEFINE_string("workdir", None, "The folder to write in.", required=True)
_TEXT = flags.DEFINE_bool("include_text", True, "False leaves record text out of the report.")
_RECORDS = flags.DEFINE_integer("records", 20, "How many the report explains.", lower_bound=0)
_FOR_CALM = [
    flags.DEFINE_string("thresholds", None, "CALM: risks at which to give sensitivity and so on."),
    flags.DEFINE_string("figures", None, "CALM: any of svg,pdf,png,csv, for files of the figures."),
]


def main() -> None:
    request, workdir = _MODEL.request(), Path(_WORKDIR.value).expanduser()
    from experiments.running.runner import folder_lock

    report: dict[str, Any] = {flag.name: flag.value for flag in _FOR_CALM if flag.present}
    report |= {"include_text": _TEXT.value, "records": _RECORDS.value}
    with folder_lock(workdir):
        _check_folder(workdir, request.stored.kind, request.input)
        model_side(request.stored.kind, "stored").evaluate(request, workdir, report)
    logger.info(f"The report is {workdir / 'report.html'}")


def _check_folder(folder: Path, kind: str, records: Path) -> None:
    """It may hold an earlier evaluation, but neither a run nor anyone else's files."""
    from experiments.running.run_folder import OUTPUTS

    if (folder / "config.json").exists():
        raise InputError(
            f"{folder} holds a run, which this would overwrite. Choose another --workdir."
        )
    written = OUTPUTS[kind] | {"metrics.json": outputs.OUR_METRICS}
    outputs.check_folder(folder, written, records)
    if any(folder.glob("figures/*")) and not (folder / "metrics.json").exists():
        raise outputs.foreign_file(folder / "figures", "--workdir")


if __name__ == "__main__":
    run_command(main, huge_pages=True)
