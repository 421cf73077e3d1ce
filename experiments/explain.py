"""Writes one offline page that explains a saved model's prediction for each new patient.

python -m experiments.explain --model=DIR/model --input=FILE --output=FILE.html
"""

import logging
from pathlib import Path

from absl import flags

from experiments.command_line.command import model_side, run_command
from experiments.command_line.model_flags import ModelFlags
from experiments.command_line.outputs import OUR_PAGE, check_output, check_suffix

logger = logging.getLogger(__name__)

_MODEL = ModelFlags()
_OUTPUT = flags.DEFINE_string("output", None, "The page to write.", required=True)
_RECORDS = flags.DEFINE_integer("records", 500, "The most that the file may hold.", lower_bound=1)


def main() -> None:
    output = Path(_OUTPUT.value).expanduser()
    check_output(output, _is_earlier_output, [_MODEL.input])
    check_suffix(output, "HTML", ".html", ".htm")
    request = _MODEL.request()
    count = model_side(request.stored.kind, "stored").explain(request, output, _RECORDS.value)
    logger.info(f"Explained {count:,} in {output}.")


def _is_earlier_output(opening: str) -> bool:
    """A run's report is not."""
    return bool(OUR_PAGE(opening)) and "<title>What the model makes of these " in opening


if __name__ == "__main__":
    run_command(main, huge_pages=True)
