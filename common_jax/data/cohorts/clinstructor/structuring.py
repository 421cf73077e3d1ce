"""ClinStructor from a file of notes to a folder of answers: the work of `experiments.structure`."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common_jax.data.cohorts.clinstructor import proposing
from common_jax.data.cohorts.clinstructor.questions import (
    DEFAULT_QUESTIONS,
    SUBGROUP_PREFIX,
    read_questions,
)
from common_jax.data.cohorts.clinstructor.source import (
    ANSWERS,
    FAILURES,
    FORMAT_VERSION,
    MANIFEST,
    QUESTIONS,
    read_manifest,
)
from common_jax.data.cohorts.cohort import Cohort, Records
from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.data.notes.headings import ADMISSION_SECTIONS
from common_jax.errors import InputError, UserError
from common_jax.files import write_json
from common_jax.language_model.client import Client, Failure, Request, summarise
from common_jax.language_model.replies import object_schema
from common_jax.language_model.settings import Settings
from common_jax.reporting.spreadsheet import write_csv

logger = logging.getLogger(__name__)

_NEED_A_LABEL = ("positive", "group", "split", "subgroups")


@dataclasses.dataclass(frozen=True)
class Job:
    """The notes, and what to ask of them. The flags of `experiments.structure` describe each."""

    path: Path
    source: str | None
    text: str | None
    data_options: Mapping[str, Any]
    questions: str
    task: str | None
    sample: int
    keep: int
    seed: int
    answer: bool
    per_call: int


def run_structure(job: Job, settings: Settings, workdir: Path) -> None:
    """Writes the folder. If any note fails, it then raises an error that counts them."""
    client = Client(dataclasses.replace(settings, cache=settings.cache or str(workdir / "replies")))
    if (job.questions == "propose") != bool(job.task):
        raise InputError(
            "--questions=propose and --task go together, as in --task='death in hospital'."
        )
    _check_free(workdir, job.path)
    records = _read_notes(job)
    notes = _joined(records.texts)
    questions = _choose_questions(job, client, records, notes, workdir / QUESTIONS)
    if not job.answer:
        logger.info(f"The questions are in {workdir / QUESTIONS}.")
        return

    if empty := notes.count(""):
        logger.warning(f"{empty:,} records have no text, so all their answers are empty.")
    logger.info(f"Asking {len(questions)} questions of {len(notes):,} notes.")
    answers = _answer(client, notes, questions, job.per_call)
    _write_answers(workdir, job.path, records, questions, answers, settings.model)
    if failures := [found for found in answers if isinstance(found, Failure)]:
        raise UserError(
            f"{len(failures):,} of {len(notes):,} notes got no valid answers: "
            f"{summarise(failures)}. They are listed in {workdir / FAILURES} and "
            f"left out of {ANSWERS}. Run again to retry what the server left "
            "unanswered; for invalid replies, raise --attempts or lower --per_call."
        )
    logger.info(f"Wrote the answers for {len(notes):,} notes to {workdir / ANSWERS}.")


def _read_notes(job: Job) -> Records:
    source = job.source or ("mimic" if job.path.is_dir() else "table")
    if source == "table" and not job.text:
        raise InputError(f"Name the column of {job.path} that holds the notes, with --text=NAME.")
    if source == "mimic" and job.text:
        raise InputError("Of MIMIC's notes, the admission sections are sent. Leave out --text.")
    if job.path.is_dir() or "label" in job.data_options:
        return read_cohort(source, job.path, components=job.text, **job.data_options)
    if idle := [name for name in _NEED_A_LABEL if name in job.data_options]:
        raise InputError(f"--{idle[0]} is for training, which needs --label too. Add it.")
    columns = job.text.split(",") if job.text else ADMISSION_SECTIONS
    return read_records(source, job.path, [name.strip() for name in columns], **job.data_options)


def _joined(texts: pd.DataFrame) -> list[str]:
    if texts.shape[1] == 1:
        return texts.iloc[:, 0].tolist()
    # A column's name must read alike whether it was spelt by the file or by the flag.
    headings = [" ".join(name.replace("_", " ").split()).capitalize() for name in texts]
    return [
        "\n".join(f"{heading}: {text}" for heading, text in zip(headings, row, strict=True) if text)
        for row in texts.itertuples(index=False)
    ]


def _choose_questions(
    job: Job, client: Client, records: Records, notes: Sequence[str], path: Path
) -> dict[str, str]:
    if job.questions == "propose":
        table = pd.DataFrame(_proposed(job, client, records, notes)[: job.keep])
    else:
        own = job.questions != "default"
        listed = read_questions(Path(job.questions).expanduser()) if own else DEFAULT_QUESTIONS
        table = pd.DataFrame(listed.items(), columns=["name", "question"])
    questions = dict(zip(table["name"], table["question"], strict=True))
    if not path.exists():
        write_csv(path, table)
    elif read_questions(path) != questions:
        raise InputError(
            f"{path} holds other questions, perhaps your own edits. Use them with "
            f"--questions={path}, delete that file, or choose another --workdir."
        )
    return questions


def _proposed(
    job: Job, client: Client, records: Records, notes: Sequence[str]
) -> list[proposing.RankedQuestion]:
    if not isinstance(records, Cohort):
        raise InputError(
            "Questions are proposed from training notes alone, and these notes have no split. "
            "Add --label, or give the questions used in training with --questions=FILE."
        )
    rows = proposing.training_sample(records, job.sample, job.seed)
    logger.info(f"Proposing questions from {len(rows):,} training notes.")
    replies = proposing.propose(client, [notes[row] for row in rows], str(job.task))
    for row, reply in zip(rows, replies, strict=True):
        if isinstance(reply, Failure):
            logger.warning(f"Record {row + 1:,} gave no proposals: {reply.reason}.")
    proposals = [reply["questions"] for reply in replies if not isinstance(reply, Failure)]
    if not (ranked := proposing.merge_and_rank(proposals)):
        raise UserError("The model proposed no question. Try a larger one, or --questions=default.")
    logger.info(
        f"{sum(map(len, proposals)):,} proposals from {len(proposals):,} notes merged into "
        f"{len(ranked):,} questions, of which {min(job.keep, len(ranked))} are kept."
    )
    return ranked


_INSTRUCTIONS = (
    "Answer each question from the clinical note alone, in as few words as will do. Keep "
    "negations. Where the note does not say, answer null: never guess. Reply with JSON alone, "
    "an object with each question's name as a key and a string or null as its value."
)
_ANSWER = {"type": ["string", "null"]}


def _answer(
    client: Client, notes: Sequence[str], questions: Mapping[str, str], per_call: int
) -> list[dict[str, str] | Failure]:
    """For each note, its answers by name, or the `Failure` of any one of its calls.

    An answer is "" where the note does not say. An empty note says nothing, and is not sent.
    """
    items = list(questions.items())
    forms = [dict(items[start : start + per_call]) for start in range(0, len(items), per_call)]
    example = (
        _prompt(
            "Man of 58 with two days of black stools.",
            {"Complaint": "What is the main complaint?", "Weight": "Weight in kg?"},
        ),
        {"Complaint": "black stools", "Weight": None},
    )
    schemas = [object_schema(dict.fromkeys(form, _ANSWER)) for form in forms]
    requests = (
        Request(_INSTRUCTIONS, example, _prompt(note, form), schema)
        for note in filter(None, notes)
        for form, schema in zip(forms, schemas, strict=True)
    )
    replies = iter(client.ask(requests, len(forms) * sum(map(bool, notes))))

    def gathered(note: str) -> dict[str, str] | Failure:
        answers = dict.fromkeys(questions, "")
        for reply in [next(replies) for _ in forms] if note else []:
            if isinstance(reply, Failure):
                return reply
            answers |= {name: _cell(text) for name, text in reply.items()}
        return answers

    return [gathered(note) for note in notes]


def _prompt(note: str, questions: Mapping[str, str]) -> str:
    # The note comes first, so that a server's prefix cache reads it once for all its calls.
    listed = "\n".join(f'"{name}": {question}' for name, question in questions.items())
    form = ", ".join(f'"{name}": ...' for name in questions)
    return f"Note:\n{note}\n\nQuestions:\n{listed}\n\nReply as {{{form}}}"


def _cell(text: str | None) -> str:
    """Models sometimes put null in quotes. "None" is an answer, as to a question on allergies."""
    return "" if text is None or text == "null" else " ".join(text.split())


def _check_free(folder: Path, notes: Path) -> None:
    """Refuses a folder whose files did not come from `notes`, since they would be overwritten."""
    if (folder / MANIFEST).exists():
        if (earlier := read_manifest(folder).get("input")) != str(notes.resolve()):
            raise InputError(
                f"{folder} holds the answers for {earlier}. Choose another --workdir, or delete "
                f"its {MANIFEST}, {ANSWERS} and {FAILURES}."
            )
    elif foreign := [name for name in (ANSWERS, FAILURES) if (folder / name).exists()]:
        raise InputError(f"{folder / foreign[0]} would be overwritten. Choose another --workdir.")


def _write_answers(
    folder: Path,
    notes: Path,
    records: Records,
    questions: Mapping[str, str],
    answers: Sequence[Mapping[str, str] | Failure],
    model: str | None,
) -> None:
    """Writes a row for each record: in the table of answers, or else in that of failures."""
    answered = np.array([not isinstance(found, Failure) for found in answers])
    table = pd.DataFrame([a for a in answers if not isinstance(a, Failure)], columns=[*questions])
    roles = _roles(records)[answered].reset_index(drop=True)
    reasons = [found.reason for found in answers if isinstance(found, Failure)]

    # Until both tables are whole, the manifest has no questions, which marks it unfinished.
    manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "input": str(notes.resolve())}
    write_json(folder / MANIFEST, manifest)
    write_csv(folder / ANSWERS, pd.concat([roles, table], axis=1))
    write_csv(folder / FAILURES, pd.DataFrame({"id": records.ids[~answered], "reason": reasons}))
    if isinstance(records, Cohort):
        manifest["cohort"] = {
            "classes": records.classes,
            "subgroups": list(records.subgroups),
            "counts": [*records.counts, ("answered by the language model", len(table))],
            "description": records.description,
            "synthetic": records.synthetic,
        }
    write_json(folder / MANIFEST, manifest | {"model": model, "questions": dict(questions)})


def _roles(records: Records) -> pd.DataFrame:
    if not isinstance(records, Cohort):
        return pd.DataFrame({"id": records.ids})
    columns = {
        "id": records.ids,
        "label": np.array(records.classes)[records.labels],
        "group": records.groups,
        "split": records.split,
    }
    return pd.concat([pd.DataFrame(columns), records.subgroups.add_prefix(SUBGROUP_PREFIX)], axis=1)
