"""Turns free-text notes into a table of questions and answers, with a language model.

python -m experiments.structure --input=NOTES --workdir=DIR --endpoint=URL --model=NAME
    [--text=COLUMN --label=COLUMN] [--questions=default|propose|FILE]

Then train on it with --config=calm_clinstructor.py:DIR. docs/extraction.md has examples.
"""

from pathlib import Path

from absl import flags

from common_jax.errors import InputError
from common_jax.language_model.settings import Settings
from experiments.command_line.command import run_command
from experiments.command_line.shared_flags import define_language_model_flags, define_reading_flags

_INPUT = flags.DEFINE_string(
    "input", None, "A table of notes, or a folder of MIMIC-III's tables.", required=True
)
_WORKDIR = flags.DEFINE_string("workdir", None, "The folder to write.", required=True)
_SOURCE = flags.DEFINE_enum(
    "source", None, ["table", "mimic"], "By default table for a file, and mimic for a folder."
)
_TEXT = flags.DEFINE_string("text", None, "A table's column of notes; or several, with commas.")
_ROLES = {
    "label": "A table's column to predict. Leave it out for notes that are only to be scored.",
    "positive": "Of two labels, the one to predict.",
    "id": "The column that names each record.",
    "group": "The column that names the patient.",
    "split": "The column that says train, validation or test.",
    "subgroups": "Columns by which to break results down, with commas.",
}
_ROLE_FLAGS = [flags.DEFINE_string(name, None, text) for name, text in _ROLES.items()]
_reading_options = define_reading_flags()

_QUESTIONS = flags.DEFINE_string(
    "questions",
    "default",
    "default: 50 on an intensive-care admission. propose: the model's own, from training notes. "
    "Or a table with the columns name and question.",
)
_TASK = flags.DEFINE_string("task", None, "propose: what is predicted, as in 'death in hospital'.")
_SAMPLE = flags.DEFINE_integer("sample", 500, "propose: the training notes to read.", lower_bound=1)
_KEEP = flags.DEFINE_integer("keep", 50, "propose: the questions to keep.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", 0, "propose: chooses the sample.", lower_bound=0)
_ANSWER = flags.DEFINE_bool("answer", True, "With --noanswer, stop once the questions are written.")
_PER_CALL = flags.DEFINE_integer("per_call", 25, "The questions in one call.", lower_bound=1)
_language_model = define_language_model_flags()


def main() -> None:
    from common_jax.data.cohorts.clinstructor.structuring import Job, run_structure
    from common_jax.files import close_if_empty

    given = [flag.name for flag in (_SAMPLE, _KEEP, _SEED) if flag.present]
    if given and _QUESTIONS.value != "propose":
        raise InputError(f"--{given[0]} is for --questions=propose. Leave it out.")
    roles = {flag.name: flag.value for flag in _ROLE_FLAGS if flag.value is not None}
    asking: list[flags.FlagHolder] = [_QUESTIONS, _TASK, _SAMPLE, _KEEP, _SEED, _ANSWER, _PER_CALL]
    job = Job(
        path=Path(_INPUT.value).expanduser(),
        source=_SOURCE.value,
        text=_TEXT.value,
        data_options=roles | _reading_options(),
        **{f.name: f.value for f in asking},
    )
    close_if_empty(workdir := Path(_WORKDIR.value).expanduser())
    run_structure(job, Settings(**_language_model()), workdir)


if __name__ == "__main__":
    run_command(main)
