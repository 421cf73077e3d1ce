"""How a batch of records differs, as a whole, from the training records."""

import collections
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import betaln, ndtr

from calm_jax.model.additive import AdditiveModel, TermValues
from calm_jax.model.blocks.block import TypedRecords
from calm_jax.model.stacked import stacks
from calm_jax.profile import Finding, Profile, are_wild, range_text, sample

logger = logging.getLogger(__name__)

WHOLE = "(all components)"

# A change must be both unlikely and large. The chance of any false alarm is at most about this.
_FALSE_ALARMS = 0.01
_LEAST_CHANGE, _LEAST_SHIFT_OF_LOGIT, _LEAST_SHIFT_OF_TERM = 0.1, 0.1, 0.2
_FEWEST_FOR_A_MEAN, _FEWEST_FOR_NEVER = 30, 50
_MESSAGES = {
    "filled": "is newly filled: in {now:.0%} of these records, against {training:.0%} in training",
    "empty": "is newly empty: {now:.0%} of these records fill it, against {training:.0%}",
    "unit": "is no number, or has a new unit, in {now:.0%} of its values, against {training:.0%}",
    "range": "is outside training's range, {range}, in {now:.1%} of its numbers. Check the unit",
    "spelling": "is new or spelt otherwise in {now:.0%} of its values, against {training:.0%}",
    "mean": "has moved the mean logit by {now:+.3g}",
}
# A share or a range may be a few patients', so these have neither.
_WITHOUT_FIGURES = {
    "filled": "is filled more often than in training",
    "empty": "is empty more often than in training",
    "unit": "is no number, or has a new unit, more often than in training",
    "range": "has numbers outside training's range. Check the unit",
    "spelling": "is new or spelt otherwise more often than in training",
    "mean": "has moved the mean logit",
}


class Change(NamedTuple):
    """One way in which a component differs, with its size in training and now."""

    component: str
    change: str
    training: float
    now: float
    message: str


def watch(
    profile: Profile,
    model: AdditiveModel,
    records: TypedRecords,
    unedited: TermValues,
    weights: Float[np.ndarray, "records"] | None = None,
) -> tuple[list[Change], list[Finding]]:
    """Warns of drift, and of single records that training had nothing like. Returns both."""
    changes = clear_changes(profile, model, records, unedited, weights)
    for each in changes:
        logger.warning(f"Drift: {each.message}", extra={"change": (each.component, each.change)})
    if findings := profile.findings(model.columns, records.values):
        commonest = collections.Counter(each.component for each in findings).most_common(5)
        logger.warning(
            f"{len({each.row for each in findings}):,} of {len(records):,} records have a value "
            "that is new, far out of range or unusually empty, in "
            f"{[name for name, _ in commonest]}. `check` names each.",
            extra={"change": None},
        )
    return changes, findings


def drift_table(changes: Sequence[Change]) -> pd.DataFrame:
    return pd.DataFrame(changes, columns=list(Change._fields))


def clear_changes(
    profile: Profile,
    model: AdditiveModel,
    records: TypedRecords,
    terms: TermValues,
    weights: Float[np.ndarray, "records"] | None = None,
) -> list[Change]:
    """`terms` are the records' contributions, without edits.

    Their means take the `weights`, as did those with which training centred them.
    """
    components, columns = profile.components, model.columns.by_name
    tests = sum(len(own["counts"]) + model.outcome.outputs for own in components.values())
    chance, rows, compared = _FALSE_ALARMS / (tests + 1), [], sample(len(records))
    counts = profile.counts(model.columns, records.values, compared) if len(records) else {}
    wild = _wild_shares(profile, records)
    for name, signals in counts.items():
        for signal, now in signals.items():
            before = components[name]["counts"][signal]
            if signal == "range" and name in wild:
                share = max(now[0] / max(now[1], 1), wild[name])
                rows.append((name, signal, before[0] / max(before[1], 1), share))
            elif _differs(before, now, chance):
                shares = before[0] / before[1], now[0] / now[1]
                # Fewer strange values than in training are no cause for alarm.
                if shares[1] > shares[0] or signal == "filled":
                    rows.append((name, signal if shares[1] > shares[0] else "empty", *shares))
    rows += _moved(model, terms, _shares(len(terms), weights), profile.records, chance)

    def message(name: str, change: str, training: float, now: float) -> str:
        extent = range_text(components[name], columns[name]) if change == "range" else ""
        return _sentence(name, _MESSAGES[change].format(now=now, training=training, range=extent))

    return [Change(*row, message(*row)) for row in rows]


def without_figures(changes: pd.DataFrame) -> pd.DataFrame:
    """A `drift_table` that says only which components changed, and in which way."""
    named = changes[["component", "change"]]
    said = [_sentence(name, _WITHOUT_FIGURES[change]) for name, change in named.to_numpy()]
    return named.assign(message=said)


def shift_table(
    terms: list[str], values: TermValues, weights: Float[np.ndarray, "records"] | None
) -> pd.Series:
    """Each term's mean, largest first. They sum to how far the mean logit is from training's.

    With several classes, it is that of the class whose logit has moved most.
    """
    means = np.tensordot(_shares(len(values), weights), values, 1)
    shifts = pd.Series(means[:, np.abs(means.sum(axis=0)).argmax()], terms)
    return shifts.sort_values(key=np.abs, ascending=False, kind="stable")


def _wild_shares(profile: Profile, records: TypedRecords) -> dict[str, float]:
    """For each component that has wild numbers, and had none in training, their share."""
    each, shares = profile.components, {}
    watched = [name for name, own in each.items() if "limits" in own and "had_wild" not in own]
    for stack in stacks(records.values, watched):
        limits = stack.by_text([each[name]["limits"] for name in stack.names])
        for owner in np.unique(stack.owners[are_wild(stack.numbers, *limits.T)]):
            values = records.values[name := stack.names[owner]]
            numbers = values.numbers[values.codes]
            shares[name] = are_wild(numbers[~np.isnan(numbers)], *each[name]["limits"]).mean()
    return shares


def _sentence(name: str, said: str) -> str:
    return f"{'The record as a whole' if name == WHOLE else repr(name)} {said}."


def _shares(
    records: int, weights: Float[np.ndarray, "records"] | None
) -> Float[np.ndarray, "records"]:
    weights = np.ones(records) if weights is None else weights
    return weights / weights.sum()


def _moved(
    model: AdditiveModel,
    values: TermValues,
    shares: Float[np.ndarray, "records"],
    trained_on: float,
    chance: float,
) -> Iterator[tuple[str, str, float, float]]:
    """Terms are centred, so each one's mean in training is zero."""
    if (spreads := model.spreads) is None or len(values) < _FEWEST_FOR_A_MEAN:
        return
    mains = [] if model.is_black_box else list(model.columns.by_name)
    terms = [*values.swapaxes(0, 1)[: len(mains)], values.sum(axis=1)]
    for name, place, term in zip([*mains, WHOLE], [*range(len(mains)), -1], terms, strict=True):
        means = shares @ term
        spread = np.maximum(np.sqrt(shares @ (term - means) ** 2), spreads[place])
        errors = np.maximum(spread * np.sqrt(shares @ shares + 1 / trained_on), 1e-300)
        least = np.maximum(_LEAST_SHIFT_OF_LOGIT * spreads[-1], _LEAST_SHIFT_OF_TERM * spread)
        moved = (2 * ndtr(-np.abs(means) / errors) < chance) & (np.abs(means) > least)
        if moved.any():
            yield name, "mean", 0.0, float(means[np.abs(means * moved).argmax()])


def _differs(before: list[int], now: list[int], chance: float) -> bool:
    """Even a single record counts, if it shows what training never did."""
    if not (before[1] and now[1]) or now[0] * before[1] == before[0] * now[1]:
        return False
    change, never = abs(now[0] / now[1] - before[0] / before[1]), before[0] in (0, before[1])
    if never and change >= 0.5 and before[1] >= _FEWEST_FOR_NEVER:
        return True
    if change < _LEAST_CHANGE and not (never and change):
        return False
    # The beta-binomial chance of each count. SciPy's own takes ten times as long for a few records.
    shown, size = np.arange(now[1] + 1), now[1]
    a, b = before[0] + 0.5, before[1] - before[0] + 0.5
    ways = -betaln(shown + 1, size - shown + 1) - np.log(size + 1)
    chances = np.exp(ways + betaln(shown + a, size - shown + b) - betaln(a, b))
    return 2 * min(chances[: now[0] + 1].sum(), chances[now[0] :].sum()) < chance
