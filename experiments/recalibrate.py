"""Fits a saved CALM model's intercept and slope to a new site, as an edit that can be undone.

python -m experiments.recalibrate --model=DIR/model --input=FILE --output=NEW_MODEL [--half=1]
"""

import logging
from pathlib import Path

from absl import flags

from common_jax.errors import InputError
from experiments.command_line.command import run_command
from experiments.command_line.model_flags import ModelFlags

logger = logging.getLogger(__name__)

_MODEL = ModelFlags(labelled=True, needs_input=False)
_OUTPUT = flags.DEFINE_string("output", None, "A new folder for the edited model.", required=True)
_REASON = flags.DEFINE_string("reason", "", "What the model's log of edits says of this one.")
_UNDO = flags.DEFINE_bool("undo", False, "Take the last recalibration back. It needs no --input.")


def main() -> None:
    output = Path(_OUTPUT.value).expanduser()
    if _UNDO.value == flags.FLAGS["input"].present:
        raise InputError("Give either --input, the new site's labelled records, or --undo.")
    if output.is_file() or any(output.glob("*")):
        raise InputError(f"{output} is not empty. Give a new folder as --output.")
    request = _MODEL.request()
    if request.stored.kind != "calm":
        raise InputError(f"{request.stored.folder} holds a THCM-CAL model. This is for CALM's.")
    from experiments.calm.stored import recalibrate

    recalibrate(request, output, _REASON.value, _UNDO.value)
    logger.info(f"The edited model is in {output}.")


if __name__ == "__main__":
    run_command(main, huge_pages=True)
