"""Corrections to a trained model's terms. They lie over the weights, which never change."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from common_jax.errors import InputError

FORMAT_VERSION = 1
_TIMES = ("before", "after")


@dataclasses.dataclass(frozen=True)
class Edit:
    """An entry of a model's log of edits. Undoing an edit is an entry too.

    Attributes:
        number: its place in the log, from 1.
        action: "drop", "scale", "set" or "undo".
        factor: what "drop" and "scale" multiply the component's term and its pairs by.
        value: the text for which "set" fixes the component's own term.
        contribution: what "set" fixes it at: one log-odds, or a logit a class.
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
        if self.action == "set":
            value = f"“{self.value}”" if with_text else "one value"
            amounts = ", ".join(f"{amount:+.3f}" for amount in self.contribution or ())
            return f"Set {value} of {self.component} to {amounts}"
        if self.action == "scale":
            return f"Scale {self.component} by {self.factor:g}"
        return f"Drop {self.component}" if self.action == "drop" else f"Undo edit {self.undoes}"


def in_force(log: Sequence[Edit]) -> list[Edit]:
    """The edits that have not been undone, in order."""
    undone = {edit.undoes for edit in log}
    return [edit for edit in log if edit.action != "undo" and edit.number not in undone]


def apply_edits(
    log: Sequence[Edit],
    values: Float[np.ndarray, "records terms outputs"],
    texts: pd.DataFrame,
    terms: Mapping[str, tuple[str, ...]],
) -> Float[np.ndarray, "records terms outputs"]:
    """The terms once each edit in force has been made in turn. The intercept stays as it is."""
    values, parts = np.array(values, dtype=np.float64), list(terms.values())
    for edit in in_force(log):
        if edit.action == "set":
            matching = (texts[edit.component] == edit.value).to_numpy()
            values[matching, parts.index((edit.component,))] = edit.contribution
        else:
            values[:, [edit.component in each for each in parts]] *= edit.factor
    return values + 0.0  # Turns -0.0 into 0.0.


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


def stored_form(log: Sequence[Edit]) -> dict[str, Any]:
    """The log as JSON values."""
    return {"format_version": FORMAT_VERSION, "log": [dataclasses.asdict(edit) for edit in log]}


def restored(stored: Mapping[str, Any]) -> tuple[Edit, ...]:
    """The log that `stored_form` gave."""
    try:
        if stored["format_version"] <= FORMAT_VERSION:
            return tuple(Edit(**entry) for entry in stored["log"])
    except (KeyError, TypeError) as error:
        raise InputError("The model's log of edits is damaged. Restore it from a copy.") from error
    raise InputError("The model was edited with a newer calm-jax. Upgrade to open it.")
