"""Scores new records with a saved model of either kind, a bounded number at a time.

python -m experiments.predict --model=DIR/model --input=FILE --output=FILE.csv
"""

import logging
import signal
import sys
from pathlib import Path

from absl import flags

from experiments.command_line.command import model_side, run_command
from experiments.command_line.model_flags import ModelFlags
from experiments.command_line.outputs import check_output, check_suffix, csv_header

logger = logging.getLogger(__name__)

_MODEL = ModelFlags()
_OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write.", required=True)
_CHUNK = flags.DEFINE_integer("chunk_rows", None, "The input rows held at once.", lower_bound=1)
_GRAPHS = flags.DEFINE_string("graphs", None, "THCM-CAL: a folder for the patients' graphs.")

_PREDICTED = ("probability", "logit", "prediction", "log_hazard_ratio", "risk_by")
_INTERVALS = ("low", "high", "low_by", "high_by")
# What may follow the column of ids in a file that this command wrote, up to any colon.
_COLUMNS = {
    "id": {*_PREDICTED, *_INTERVALS, "intercept", "contribution", "check"},
    "patient_id": {"ranked_codes", "set_codes", "ranked_probabilities"},
}


def main() -> None:
    output = Path(_OUTPUT.value).expanduser()
    check_output(output, _is_earlier_output, [_MODEL.input])
    check_suffix(output, "CSV", ".csv", ".txt")
    # As an exception, SIGTERM lets the unfinished output be cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    request = _MODEL.request()
    if _GRAPHS.value:
        from common_jax.files import close_if_empty

        close_if_empty(Path(_GRAPHS.value).expanduser())
    given = {flag.name: flag.value for flag in (_CHUNK, _GRAPHS) if flag.value}
    count = model_side(request.stored.kind, "stored").predict(request, output, **given)
    logger.info(f"Wrote {count:,} predictions to {output}.")


def _is_earlier_output(opening: str) -> bool:
    """A run's predictions, which have labels, are not; nor are ours with a column added."""
    first, *others = csv_header(opening) or [""]
    kinds = {name.partition(":")[0] for name in others}
    return len(kinds) >= 3 and kinds <= _COLUMNS.get(first, set())


if __name__ == "__main__":
    run_command(main, huge_pages=True)
