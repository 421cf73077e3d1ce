"""What each component adds to the outcome's measure, beside the others."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.explanations.explanation import Explanation, truncated_title
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.explanations.stand_ins import StandIns
from calm_jax.outcomes.intervals import half_width
from common_jax.errors import InputError
from common_jax.reporting import figures
from common_jax.reporting.bootstrap import resample_batches
from common_jax.reporting.comparison import is_level
from common_jax.reporting.page import signed
from common_jax.reporting.row_figure import Row, row_figure

# Every component is scored on every resample, so many records get fewer resamples. A standard
# error needs far fewer of them than percentiles do.
_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLED_RECORDS = 50, 400, 2_000_000


def gains(scored: ScoredRecords, show: int, seed: int) -> Explanation:
    """The gain of all the free text, if there is any, and then each component's, largest first."""
    scored.require_terms()
    if scored.labels is None:
        raise InputError("Gains need outcomes: call explain(X, y), on records not trained on.")
    scored, measure = _counted(scored), scored.outcome.measure[1]
    measured = _measurer(scored, seed)
    if np.isnan((whole := measured(scored.logits()))[0]):
        raise InputError(
            f"These records have no {measure}, and so no gains. Give records whose outcomes differ."
        )
    stand_ins = StandIns(scored, seed)

    @functools.cache
    def row(*components: str) -> list[float]:
        without = measured(stand_ins.logits_without(components))
        gain, drawn = whole[0] - without[0], (whole - without)[1:]
        drawn = drawn[np.isfinite(drawn)]
        margin = half_width(drawn - drawn.mean()) if len(drawn) > 1 else np.nan
        return [gain, gain - margin, gain + margin, without[0]]

    rows = dict(sorted(((x, row(x)) for x in scored.components), key=lambda item: -item[1][0]))
    if scored.free_text:
        rows = {free_text_label(scored): row(*scored.free_text)} | rows
    names = pd.Index(list(rows), dtype=object, name="component")
    table = pd.DataFrame(list(rows.values()), names, ["gain", "low", "high", "without"])
    title = "What each component adds beside the others"
    draw = functools.partial(_draw, measure=measure, show=show)
    return Explanation(scored.titled(title, 0) if scored.single else title, table, draw)


def free_text_label(scored: ScoredRecords) -> str:
    """The name of the row for all the free text, which is no component's."""
    label = "(all free text)"
    while label in scored.components:
        label = f"({label})"
    return label


def _counted(scored: ScoredRecords) -> ScoredRecords:
    """Without the records that have no weight."""
    if (kept := scored.counts > 0).all():
        return scored
    fields = "texts", "values", "groups", "labels", "weights"
    return dataclasses.replace(scored, **{name: getattr(scored, name)[kept] for name in fields})


def _measurer(
    scored: ScoredRecords, seed: int
) -> Callable[[Float[np.ndarray, "records outputs"]], Float[np.ndarray, "1+resamples"]]:
    """The function that measures logits on the records, and then on fixed resamples of patients."""
    labels, batches = scored.labels, [scored.counts[None]]
    assert labels is not None
    if len(pd.unique(scored.groups)) > 1:
        count = np.clip(_RESAMPLED_RECORDS // len(labels), _FEWEST_RESAMPLES, _MOST_RESAMPLES)
        resamples = resample_batches(scored.groups, seed=seed, resamples=int(count))
        batches += [counts * scored.counts for counts in resamples]

    @np.errstate(invalid="ignore")
    def measured(logits: Float[np.ndarray, "records outputs"]) -> Float[np.ndarray, "1+resamples"]:
        return np.concatenate(list(map(scored.outcome.measurer(labels, logits), batches)))

    return measured


def _draw(title: str, table: pd.DataFrame, measure: str, show: int) -> "figures.Figure":
    rows = []
    for name, gain, low, high in table[["gain", "low", "high"]][:show].itertuples():
        level = is_level({"low": low, "high": high})
        labels, colour = [str(name), "level" * level], figures.RULE if level else figures.PALE
        rows.append(Row(labels, 0, gain, signed(gain, 3), (low, high), colour))
    axis = f"Gain in {measure}, with 95% interval"
    return row_figure(truncated_title(title, show, len(table)), axis, rows)
