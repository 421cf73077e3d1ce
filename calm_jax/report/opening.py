"""The sentences that open a report: a summary for a clinician, and the verdicts that a run logs."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calm_jax import edits
from calm_jax.evaluation.rivals import RIVALS
from calm_jax.explanations.explanation import MISSING
from calm_jax.outcomes.reporting import Reporting
from calm_jax.report.findings import Findings, confirmed_first
from common_jax.reporting.comparison import is_level, with_interval
from common_jax.reporting.page import ratio, signed

if TYPE_CHECKING:
    from calm_jax.report.assessment import Assessment

_INTERVAL = "95% interval "
_DRIVERS, _MOST_NAMES, _LONGEST_VALUE = 3, 4, 40
# The usual least number for validating a model: "Sample size considerations for the external
# validation of a multivariable prognostic model: a resampling study" (Collins et al.).
_ENOUGH_EVENTS = 100


def summary(found: "Assessment", data_warnings: bool) -> dict[str, list[str]]:
    """Under each question that a clinician would ask, its answer in plain sentences."""
    metrics, words = found.metrics, found.test.outcome.reporting
    calibration = words.plain_calibration(metrics, found.judge, found.test.probabilities())
    ranking = list(words.plain_ranking(metrics))
    if ranking and found.test.outcome.kind != "regression":
        ranking[-1] += " Guessing gets 50."
    answers = {
        "What does it predict?": [_cohort(found)],
        "How well does it rank patients?": ranking,
        "Is it too high or too low?": list(calibration),
        "Does it beat standard models?": [_against_baselines(metrics, *found.test.outcome.measure)],
        "What drives it?": [_drivers(part, words) for part in found.findings.parts],
        "What to beware of": list(_cautions(found, data_warnings)),
    }
    return {x: said or ["These test records cannot say."] for x, said in answers.items()}


def verdict(model: str, metrics: Mapping[str, Any], key: str, measure: str) -> str:
    """How the model compares with the rival that has the best test score; or nothing."""
    if (best := _best_rival(metrics, key)) is None:
        return ""
    gap = metrics["differences"][best][key]
    result = "was level with" if is_level(gap) else "beat" if gap["low"] > 0 else "lost to"
    return (
        f"{model} {result} its best rival, {RIVALS[best]}: test {measure} "
        f"{metrics['test'][key]:.3f} against {metrics['baselines'][best][key]:.3f}, a difference "
        f"of {with_interval(gap, label=_INTERVAL)}."
    )


def text_verdict(model: str, row: Mapping[str, float], measure: str) -> str:
    """What all the free text adds, from its row of the gains."""
    amount = with_interval({"difference": row["gain"], **row}, label=_INTERVAL)
    result = "level with" if is_level(row) else "better than" if row["low"] > 0 else "worse than"
    return (
        f"With its free text, {model} was {result} a model without it: the text's estimated gain "
        f"in test {measure} is {amount}."
    )


def _best_rival(metrics: Mapping[str, Any], key: str) -> str | None:
    scores = {
        name: x[key] for name, x in metrics["baselines"].items() if name in RIVALS and key in x
    }
    return max(scores, key=scores.__getitem__, default=None)


def _cohort(found: "Assessment") -> str:
    scored, patients = found.test, found.judge.patients()
    tested = f"{patients:,} patients"
    if patients < len(scored.texts):
        tested = f"{len(scored.texts):,} records, which count as {tested}"
    counts = [
        f"{count:,} {name}" if scored.outcome.classes else f"{count:,} with “{name}”"
        for name, count in found.metrics["events"]["test"].items()
        if count is not None
    ]
    subject, inputs = scored.outcome.reporting.subject, len(scored.components)
    subject += ", whichever comes first" * scored.outcome.has_causes
    return (
        f"It predicts {subject}, from {inputs:,} item{'s' * (inputs > 1)} of a record. It was "
        f"tested on {tested}{': ' * bool(counts)}{_listed(counts, len(counts))}."
    )


def _against_baselines(metrics: Mapping[str, Any], key: str, measure: str) -> str:
    if (best := _best_rival(metrics, key)) is None:
        return "No standard model was compared with it here."
    gap = metrics["differences"][best][key]
    result = "No. It did worse than" if gap["difference"] < 0 else "Yes. It did better than"
    result = "No clear difference. It did about as well as" if is_level(gap) else result
    return (
        f"{result} the best one tried, {RIVALS[best]} ({measure} "
        f"{metrics['test'][key]:.3f} against {metrics['baselines'][best][key]:.3f})."
    )


def _drivers(part: Findings, words: Reporting) -> str:
    """The most influential components, each with its largest effect."""
    if part.influence is None:
        return "It is a black box, which cannot say."
    scored, said = part.scored, []
    table = confirmed_first(part.influence.table, scored).query("influence > 0")
    effects = pd.DataFrame(columns=["component"]) if part.effects is None else part.effects.table
    for name in [x for x in table.index if x not in scored.unconfirmed][:_DRIVERS]:
        own = effects[effects["component"] == name]
        said.append(f"“{name}”" + (f" ({_largest(own, words.ratio)})" if len(own) else ""))
    of = "" if scored.cause is None else f"For “{words.cause_name(scored.cause)}”: "
    return of + (f"{_listed(said)}." if said else "No single item stands out from chance.")


def _largest(effects: pd.DataFrame, kind: str) -> str:
    """A missing value is seldom what a reader looks for, so any other comes first."""
    sizes = (np.log(effects["effect"]) if kind else effects["effect"]).abs()
    row = effects.loc[sizes.mask(effects["value"] == MISSING, -1).idxmax()]
    value, reference = (
        x if len(x) <= _LONGEST_VALUE else x[:_LONGEST_VALUE] + "\N{HORIZONTAL ELLIPSIS}"
        for x in row[["value", "reference"]]
    )
    amount = f"{kind} {ratio(row['effect'])}" if kind else signed(row["effect"])
    return f"{amount} for {value} against {reference}"


def _cautions(found: "Assessment", data_warnings: bool) -> Iterator[str]:
    metrics, words = found.metrics, found.test.outcome.reporting
    if found.leaks:
        yield "The checks found a leak, so these results may be far too good."
    counts = [x or 0 for x in metrics["events"]["test"].values()]
    if min(counts, default=found.judge.patients()) < _ENOUGH_EVENTS:
        who = "had the rarest event" if counts[1:] else "had the outcome" if counts else "took part"
        yield f"Fewer than {_ENOUGH_EVENTS} test patients {who}, so the figures are rough."
    changed = dict.fromkeys(row["component"] for row in metrics.get("drift", ()))
    if names := [f"“{name}”" for name in changed if name in found.test.components]:
        yield f"These patients differ from those it learnt from in {_listed(names)}."
    trends = [row for row in metrics.get("proportional_hazards", ()) if row["changes"]]
    if names := list(dict.fromkeys(f"“{row['term']}”" for row in trends if row["term"])):
        yield f"The effect of {_listed(names)} changes over time, which the model ignores."
    elif trends:
        yield "Its effects change over time, which the model ignores."
    if not words.tells_causes:
        yield "These records do not say which event came, so it is judged on any of them."
    if edits.in_force(found.model.edits_):
        yield "The model was edited after training."
    if data_warnings:
        yield "The checks of the data gave warnings: see Cohort."
    if "train" in found.split_sizes or found.folds:
        yield "It was tested on the source that it learnt from, and may do worse elsewhere."
    yield "Its effects are associations, not causes."


def _listed(names: list[str], most: int = _MOST_NAMES) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
