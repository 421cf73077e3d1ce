"""Questions that a language model proposes from notes, merged and ranked."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from common_jax.data.cohorts.clinstructor.questions import name_is_free
from common_jax.data.cohorts.cohort import Cohort
from common_jax.language_model.client import Client, Request
from common_jax.language_model.replies import object_schema

_WEIGHTS = {"low": 1, "medium": 2, "high": 3}
_FILLER = frozenset(
    "a an any are does is of patient patients s the there this what which".split()  # noqa: SIM905
)
_WORDS = {"type": "string", "minLength": 1}
_PROPOSAL = object_schema(
    {"name": _WORDS, "question": _WORDS, "importance": {"type": "string", "enum": list(_WEIGHTS)}}
)
_SCHEMA = object_schema({"questions": {"type": "array", "items": _PROPOSAL}})
_INSTRUCTIONS = (
    "You design a form for predicting this: {task}. Read the clinical note, and propose up to 20 "
    "questions that it answers and that would help with the prediction. Each must make sense for "
    "any patient and hold no detail of this one. Never ask for the outcome itself. Give each a "
    "name of one to three words, and its importance: low, medium or high. Reply with JSON alone."
)
_EXAMPLE = (
    "Note:\nMan of 58 with two days of black stools. Pulse 112.",
    {
        "questions": [
            {"name": "Age", "question": "How old is the patient?", "importance": "medium"},
            {"name": "Heart rate", "question": "What is the heart rate?", "importance": "high"},
        ]
    },
)


@dataclasses.dataclass(frozen=True)
class RankedQuestion:
    """Merged proposals. `weight` sums their importance, from 1 to 3, over the `notes` notes."""

    name: str
    question: str
    weight: int
    notes: int


def training_sample(cohort: Cohort, size: int, seed: int) -> Int[np.ndarray, " sample"]:
    """Rows of the train split that have text, as evenly from each class as their numbers allow."""
    usable = (cohort.split == "train") & cohort.texts.ne("").any(axis=1).to_numpy()
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    place_in_class = pd.Series(rows).groupby(cohort.labels[rows]).cumcount().to_numpy()
    return rows[np.argsort(place_in_class, kind="stable")[:size]]


def propose(client: Client, notes: Sequence[str], task: str) -> list[Any]:
    """For each note, the reply that holds its proposals, or a `Failure`. No label is sent."""
    instructions = _INSTRUCTIONS.format(task=task)
    requests = (Request(instructions, _EXAMPLE, f"Note:\n{note}", _SCHEMA) for note in notes)
    return client.ask(requests, len(notes))


def merge_and_rank(proposals: Iterable[Sequence[Mapping[str, str]]]) -> list[RankedQuestion]:
    """Merges each note's proposals with the others', and sorts them by falling weight.

    A wording goes to the name that it was given most often, and a name's wordings make one
    question. Linking all that share either would let one odd proposal fuse two topics.
    """
    flat = [
        (note, proposal)
        for note, some in enumerate(proposals)
        for proposal in some
        if _key(proposal["name"]) and _key(proposal["question"])
    ]
    names_of = collections.defaultdict(list)
    for _, proposal in flat:
        names_of[_key(proposal["question"])].append(_key(proposal["name"]))
    topic_of = {wording: _commonest(names) for wording, names in names_of.items()}
    topics = collections.defaultdict(list)
    for note, proposal in flat:
        topics[topic_of[_key(proposal["question"])]].append((note, proposal))

    ranked = []
    for topic, members in topics.items():
        weights: dict[int, int] = {}
        for note, proposal in members:
            weights[note] = max(weights.get(note, 0), _WEIGHTS[proposal["importance"]])
        name = _commonest(_heading(p["name"]) for _, p in members if _key(p["name"]) == topic)
        wording = _commonest(" ".join(p["question"].split()) for _, p in members)
        ranked.append(RankedQuestion(name, wording, sum(weights.values()), len(weights)))
    ranked.sort(key=lambda q: (-q.weight, -q.notes, q.name, q.question))
    # Topics' names differ already, but one may be a name that the table of answers reserves.
    return [
        q if name_is_free(q.name, ()) else dataclasses.replace(q, name=f"Question {n}: {q.name}")
        for n, q in enumerate(ranked, 1)
    ]


def _key(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.casefold())
    return " ".join(word for word in words if word not in _FILLER) or " ".join(words)


def _heading(name: str) -> str:
    return " ".join(name.replace("_", " ").split())


def _commonest(values: Iterable[str]) -> str:
    counts = collections.Counter(values)
    return min(counts, key=lambda value: (-counts[value], value))
