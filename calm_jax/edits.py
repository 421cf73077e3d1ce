"""Corrections to a trained model's terms. They lie over the weights, which never change."""

import dataclasses
import datetime
import html
import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from calm_jax.columns import Columns
from calm_jax.evaluation.summary import Judge, Predictions
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.outcomes import Outcome
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

_TIMES = ("before", "after")
_NOT_COMPARED = ("f1", "observed_")  # F1's threshold was chosen for the unedited model.


@dataclasses.dataclass(frozen=True)
class Edit:
    """An entry of a model's log of edits. Undoing an edit is an entry too.

    Attributes:
        number: its place in the log, from 1.
        action: "drop", "scale", "set", "recalibrate" or "undo".
        factor: what "drop" and "scale" multiply the component's term and its pairs by, and
            "recalibrate" the whole logit.
        value: that for which "set" fixes the component's own term, in any spelling.
        contribution: what "set" fixes it at: one log-odds, or a logit a class. Or what
            "recalibrate" then adds to the logit.
        undoes: the number of the edit that "undo" takes back.
        time: when it was made, in UTC.
        records: how many labelled records it was judged on.
        changed_records: how many of those it changed.
        scores: the numbers of `metrics`.
    """

    number: int
    action: str
    component: str
    time: str
    reason: str = ""
    factor: float | None = None
    value: str | None = None
    contribution: Sequence[float] | None = None
    undoes: int | None = None
    records: int = 0
    changed_records: int = 0
    scores: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def metrics(self) -> pd.DataFrame:
        """A row a metric: `before`, `after`, and their `difference`, with a paired 95% interval."""
        columns = ["before", "after", "difference", "low", "high"]
        table = pd.DataFrame(list(self.scores.values()), list(self.scores), columns, dtype=float)
        return table.rename_axis("metric")

    def describe(self, with_text: bool = True) -> str:
        """What it does, in words."""
        amounts = ", ".join(f"{amount:+.3f}" for amount in self.contribution or ())
        if self.action == "recalibrate":
            return f"Recalibrate with the slope {self.factor:.3f} and the shift {amounts}"
        if self.action == "set":
            value = f"“{self.value}”" if with_text else "one value"
            return f"Set {value} of {self.component} to {amounts}"
        if self.action == "scale":
            return f"Scale {self.component} by {self.factor:g}"
        return f"Drop {self.component}" if self.action == "drop" else f"Undo edit {self.undoes}"

    def _repr_html_(self) -> str:
        table = self.metrics.to_html(float_format="{:.3f}".format) if self.scores else ""
        return f"<p>Edit {self.number}: {html.escape(self.describe())}.</p>{table}"


def make(
    log: Sequence[Edit],
    action: str,
    component: str,
    reason: str,
    unedited: ScoredRecords | None,
    seed: int,
    **fields: Any,
) -> Edit:
    """The log's next entry, judged on the labelled records `unedited` if there are any."""
    time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    edit = Edit(len(log) + 1, action, str(component), time, str(reason), **fields)
    if unedited is not None:
        edit = _judged(edit, log, unedited, seed)
    key, name = ("", "") if unedited is None else unedited.outcome.measure
    change = edit.scores.get(key)
    effect = f" {name} {change['before']:.3f} -> {change['after']:.3f}." if change else ""
    logger.info(f"Edit {edit.number}: {edit.describe(with_text=False)}.{effect}")
    return edit


def to_undo(log: Sequence[Edit], number: int | None) -> Edit:
    """The edit in force with this number, by default the last."""
    active = {edit.number: edit for edit in in_force(log)}
    if not active:
        raise InputError("The model has no edit in force to undo.")
    chosen = active.get(max(active) if number is None else number)
    if chosen is None:
        raise InputError(f"Edit {number!r} is not in force. Choose one of {list(active)}.")
    return chosen


def amounts(contribution: Any, outcome: Outcome) -> list[float]:
    """A user's contribution, a number or a dict by class, as one for each output."""
    if outcome.outputs == 1:
        return [finite_number(contribution, "contribution")]
    classes = list(outcome.classes)
    if not isinstance(contribution, Mapping) or set(contribution) != set(classes):
        raise InputError(f"contribution must be a dict with a number for each of {classes}.")
    given = [finite_number(contribution[name], "contribution") for name in classes]
    return outcome.contrast(np.array(given)).tolist()


def finite_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def in_force(log: Sequence[Edit]) -> list[Edit]:
    """The edits that have not been undone, in order."""
    undone = {edit.undoes for edit in log}
    return [edit for edit in log if edit.action != "undo" and edit.number not in undone]


def apply_edits(
    log: Sequence[Edit],
    values: Float[np.ndarray, "records terms outputs"],
    texts: pd.DataFrame,
    terms: Mapping[str, tuple[str, ...]],
    columns: Columns,
) -> Float[np.ndarray, "records terms outputs"]:
    """The terms once each edit in force has been made in turn."""
    if not in_force(log):
        return values
    values = np.array(values, dtype=np.float64)
    for edit in in_force(log):
        cells = _reach(edit, texts, terms, columns)
        values[cells] = edit.contribution if edit.action == "set" else values[cells] * edit.factor
    return values + 0.0  # Turns -0.0 into 0.0.


def intercept(
    log: Sequence[Edit], trained: Float[np.ndarray, "outputs"]
) -> Float[np.ndarray, "outputs"]:
    """Only recalibration moves it."""
    for edit in in_force(log):
        if edit.action == "recalibrate":
            trained = np.multiply(edit.factor or 0.0, trained) + np.array(edit.contribution)
    return trained


def edited(log: Sequence[Edit], unedited: ScoredRecords) -> ScoredRecords:
    """The same records, with the terms and the intercept that the edits give."""
    values = apply_edits(log, unedited.values, unedited.texts, unedited.terms, unedited.columns)
    return dataclasses.replace(
        unedited, values=values, intercept=intercept(log, unedited.intercept)
    )


def factors(
    log: Sequence[Edit], texts: pd.DataFrame, terms: Mapping[str, tuple[str, ...]], columns: Columns
) -> Float[np.ndarray, "records terms"]:
    """What the edits multiply each trained term by. It is 0 where one has set the term."""
    found = np.ones((len(texts), len(terms)))
    for edit in in_force(log):
        found[_reach(edit, texts, terms, columns)] *= edit.factor or 0.0
    return found


def _reach(
    edit: Edit, texts: pd.DataFrame, terms: Mapping[str, tuple[str, ...]], columns: Columns
) -> Bool[np.ndarray, "records terms"]:
    """Marks the contributions that an edit changes."""
    if edit.action == "set":
        records = columns.by_name[edit.component].equals(texts[edit.component], edit.value or "")
        return np.outer(records, [each == (edit.component,) for each in terms.values()])
    scaled = [edit.action == "recalibrate" or edit.component in each for each in terms.values()]
    return np.tile(scaled, (len(texts), 1))


def log_table(log: Sequence[Edit]) -> pd.DataFrame:
    """A row an entry, with whether it is in force and its metrics before and after."""
    active = {edit.number for edit in in_force(log)}
    kept = ["number", "time", "action", "component", "reason", "records", "changed_records"]
    rows = [
        {name: getattr(edit, name) for name in kept}
        | {"edit": edit.describe(), "in_force": edit.number in active}
        | {f"{name}_{t}": row.get(t) for name, row in edit.scores.items() for t in _TIMES}
        for edit in log
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*kept, "edit", "in_force"])
    return table.set_index("number")


def _judged(edit: Edit, earlier: Sequence[Edit], unedited: ScoredRecords, seed: int) -> Edit:
    labels, texts = unedited.labels, unedited.texts
    assert labels is not None
    before, after = (edited(log, unedited).probabilities() for log in (earlier, [*earlier, edit]))
    if edit.action == "set" and not _reach(edit, texts, unedited.terms, unedited.columns).any():
        logger.warning(f"No record of X has that value of {edit.component!r}. Check its spelling.")
    judge = Judge(labels, unedited.groups, seed, unedited.weights, unedited.outcome)
    old, new = (judge.metrics(Predictions(each)) for each in (before, after))
    paired = judge.difference(Predictions(after), Predictions(before))
    scores = {
        name: {"before": old[name], "after": new[name], "difference": new[name] - old[name]}
        | paired.get(name, {})
        for name in old
        if name in new and not name.startswith(_NOT_COMPARED)
    }
    changed = int((before != after).any(axis=1).sum())
    return dataclasses.replace(edit, records=len(labels), changed_records=changed, scores=scores)
