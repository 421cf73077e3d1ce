"""A model without text as one table, from which anyone can compute its predictions.

Every number in it is the model's own answer for a made-up cell, so centres and edits are included.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax import edits
from calm_jax.model.additive import AdditiveModel
from calm_jax.model.blocks import Curves, Levels, Pairs, Surfaces, Words
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.blocks.keyed import level_keys, missing_keys
from calm_jax.model.blocks.surfaces import Axis
from calm_jax.model.states import StateTable
from calm_jax.outcomes import Regression, Survival
from calm_jax.outcomes.baseline import hazard_path
from common_jax.data.columns.column import Value, Values
from common_jax.errors import InputError

_COLUMNS = ["term", "component", "kind", "value", "unit", "component_2", "kind_2", "value_2"]
_NO_RECORDS_TEXT = "\0"


class NoTable(InputError):
    """A table could not reproduce the model's predictions."""


class _Cell(NamedTuple):
    """A made-up cell: the `kind` and `value` of its row, its text, and what is read in it."""

    kind: str
    value: float | str = ""
    text: str = _NO_RECORDS_TEXT
    read: Value = Value()


_MISSING, _OTHER = _Cell("missing", text=""), _Cell("other", read=Value(level=_NO_RECORDS_TEXT))
_Levels = Mapping[str, Sequence[str]]
_Row = tuple[dict[str, Any], Float[np.ndarray, "outputs"]]


def model_table(
    model: AdditiveModel, log: Sequence[edits.Edit], texts: pd.DataFrame
) -> pd.DataFrame:
    """A row for the intercept, each knot, level and cell of a pair, and any baseline hazard.

    A model holds only hashes of its levels, so their names come from the records in `texts`.
    """
    if reason := _obstacle(model, log):
        raise NoTable(f"No table can hold this model, since {reason}.")
    levels = _named_levels(model, texts)
    rows = [({"term": "intercept", "kind": "intercept"}, edits.intercept(log, model.intercept))]
    for term, parts in model.terms.items():
        own = (_pair_rows if parts[1:] else _own_rows)(model, log, parts, levels)
        rows += [({"term": term} | fields, amounts) for fields, amounts in own]
    rows += _outcome_rows(model)
    described, amounts = zip(*rows, strict=True)
    table = pd.DataFrame(list(described), columns=_COLUMNS, dtype=object).fillna("")
    outputs = model.outcome.output_names
    names = [f"amount:{name}" for name in outputs] if outputs[1:] else ["amount"]
    return table.join(pd.DataFrame(np.array(amounts) + 0.0, columns=names))


def _obstacle(model: AdditiveModel, log: Sequence[edits.Edit]) -> str:
    if model.encoder is not None or model.is_black_box or model.block(Pairs):
        return "it is a network, or reads text with a language model"
    if words := model.block(Words):
        return f"it reads the words or letters of {words.components}"
    if any(edit.key for edit in edits.in_force(log)):
        return "an edit sets a value that is too rare to be named"
    return ""


def _named_levels(model: AdditiveModel, texts: pd.DataFrame) -> _Levels:
    """Each component's values that have a weight of their own. Several patients had each."""
    if (block := model.block(Levels)) is None:
        return {name: [] for name in model.columns.by_name}
    found, unnamed = {}, np.setdiff1d(block.keys, missing_keys(block.components))
    for name, values in model.columns.read(texts, strict=False).items():
        keys = level_keys(name, seen := np.unique(values.levels))
        found[name] = seen[block.places(keys) >= 0].tolist()
        unnamed = np.setdiff1d(unnamed, keys)
    if len(unnamed):
        raise NoTable(
            f"These records lack {len(unnamed):,} of the model's levels, which it holds only as "
            "hashes. Give the records that it was trained on."
        )
    return found


def _own_rows(
    model: AdditiveModel, log: Sequence[edits.Edit], term: tuple[str, ...], levels: _Levels
) -> Iterator[_Row]:
    (name,) = term
    column, curves = model.columns.by_name[name], model.block(Curves)
    knots = dict(zip(curves.components, curves.knots, strict=True)).get(name, ()) if curves else ()
    bounds = [x for x in levels[name] if knots and not x.strip("<>=")]
    named = [x for x in levels[name] if x not in bounds]
    named += [x.value for x in edits.in_force(log) if x.value and x.component == name]
    by_value = {_written(column.value(text)): text for text in named}
    cells = [
        *map(_knot, knots),
        *(_Cell("bound", sign, read=Value(knots[0], sign)) for sign in bounds),
        *(_Cell("level", value, text, column.value(text)) for value, text in by_value.items()),
        _MISSING,
        _OTHER,
    ]
    amounts = _amounts(model, log, term, [(cell,) for cell in cells])
    for cell, amount in zip(cells, amounts, strict=True):
        unit = column.unit_name if cell.kind == "knot" else ""
        fields = {"component": name, "kind": cell.kind, "value": cell.value, "unit": unit}
        yield fields, amount - amounts[0] if cell.kind == "bound" else amount


def _pair_rows(
    model: AdditiveModel, log: Sequence[edits.Edit], pair: tuple[str, ...], levels: _Levels
) -> Iterator[_Row]:
    surfaces = model.block(Surfaces)
    assert surfaces is not None
    axes = next(axes for own, axes, _ in surfaces.tables() if own == pair)
    grid = list(itertools.product(*map(_side, pair, axes, [levels] * 2)))
    for (first, second), amount in zip(grid, _amounts(model, log, pair, grid), strict=True):
        fields = {"component": pair[0], "kind": first.kind, "value": first.value}
        yield (
            fields | {"component_2": pair[1], "kind_2": second.kind, "value_2": second.value},
            amount,
        )


def _side(name: str, axis: Axis, levels: _Levels) -> list[_Cell]:
    cells = [_Cell("level", level, read=Value(level=level)) for level in levels[name]]
    cells.append(_MISSING)
    keys = level_keys(name, [cell.read.level for cell in cells]).tolist()
    own = [cell for cell, key in zip(cells, keys, strict=True) if key in axis.levels]
    return [*map(_knot, axis.knots), *own, _OTHER]


def _outcome_rows(model: AdditiveModel) -> Iterator[_Row]:
    if isinstance(outcome := model.outcome, Regression) and outcome.floor is not None:
        yield {"term": "floor", "kind": "floor"}, np.array([outcome.floor])
    if isinstance(outcome, Survival):
        corners = np.column_stack(hazard_path(outcome.baselines, [0, outcome.horizon]))
        for time, *hazards in pd.DataFrame(corners).round(12).drop_duplicates().to_numpy():
            fields = {"kind": "baseline", "value": time, "unit": outcome.time_unit}
            yield {"term": "baseline"} | fields, np.array(hazards)


def _knot(number: float) -> _Cell:
    return _Cell("knot", number, read=Value(number))


def _written(value: Value) -> float | str:
    """A value as the table gives it: a number, a bound such as "<5", or a level's name."""
    if np.isnan(value.number):
        return value.level
    return f"{value.level}{value.number:g}" if value.level[:1] in ("<", ">") else value.number


def _amounts(
    model: AdditiveModel,
    log: Sequence[edits.Edit],
    term: tuple[str, ...],
    records: Sequence[Sequence[_Cell]],
) -> Float[np.ndarray, "records outputs"]:
    """What a term adds for records that have these cells in its components."""
    texts = pd.DataFrame("", range(len(records)), list(model.columns.by_name), dtype=object)
    values = model.columns.read(texts)
    for name, cells in zip(term, zip(*records, strict=True), strict=True):
        texts[name] = own = [cell.text for cell in cells]
        numbers, *fields = np.array([cell.read for cell in cells], object).T
        values[name] = Values(own, np.arange(len(own)), numbers.astype(float), *fields)
    found = model.contributions(TypedRecords(values, StateTable.empty(len(texts), 0)))
    found = edits.apply_edits(log, found, texts, model.terms, model.columns)
    return found[:, list(model.terms.values()).index(term)]
