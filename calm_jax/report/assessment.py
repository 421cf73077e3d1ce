"""The one entry to a report, for Python and the commands alike."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax import edits
from calm_jax.drift import shift_table
from calm_jax.estimator import CalmEstimator, RecordsAndLabels, read_split
from calm_jax.evaluation.rivals import RIVALS, choose_rivals, rival_predictions
from calm_jax.evaluation.summary import THRESHOLDS, Judge, Predictions, evaluate, threshold_metrics
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.scored import ScoredRecords
from calm_jax.inputs import Labelled, RecordTable, aligned, weighed
from calm_jax.outcomes import Outcome, Survival, outcome_of
from calm_jax.report.characteristics import characteristics
from calm_jax.report.findings import MODEL_NAMES, Findings, gather_findings
from calm_jax.token_cache import remembered
from common_jax.errors import InputError
from common_jax.settings import SHARE


@dataclasses.dataclass(frozen=True)
class ReportOptions:
    """As in `CalmClassifier.write_report`."""

    records: int | Sequence[Any] = 30
    include_text: bool = True
    rivals: str | Sequence[str] = "all"
    thresholds: Sequence[float] = THRESHOLDS
    times: Sequence[float] = ()

    def __post_init__(self) -> None:
        choose_rivals(self.rivals)
        if np.ndim(self.thresholds) != 1 or not all(map(SHARE.holds, self.thresholds)):
            raise InputError(
                f"thresholds must list risks between 0 and 1, not {self.thresholds!r}."
            )

    def judged(self, scored: ScoredRecords) -> ScoredRecords:
        """The records, with their outcome judged at `times` if there are any."""
        if not np.size(self.times):
            return scored
        if not isinstance(scored.outcome, Survival):
            raise InputError(
                "times has no effect, since the outcome is no time to an event. Unset it."
            )
        return dataclasses.replace(scored, outcome=scored.outcome.at(self.times))


@dataclasses.dataclass(frozen=True)
class Assessment:
    """`metrics` is what metrics.json holds."""

    model: CalmEstimator
    test: ScoredRecords
    metrics: dict[str, Any]
    findings: Findings
    split_sizes: Mapping[str, int]
    characteristics: pd.DataFrame


def assess(
    model: CalmEstimator,
    test: RecordsAndLabels,
    train: RecordsAndLabels | None,
    validation: RecordsAndLabels | None,
    subgroups: pd.DataFrame | None,
    black_box: Any,
    options: ReportOptions,
    *,
    class_names: Sequence[str] = (),
    validation_logits: Float[np.ndarray, "validation *outputs"] | None = None,
) -> Assessment:
    """A fitted model's metrics and explanations on test records. Every host must call this.

    The arguments are those of `CalmClassifier.write_report`, and `test` is (X, y, groups, weights).

    Args:
        black_box: another fitted model, or an array of its `probabilities` for the test records.
        class_names: what the report calls the model's classes, in their order.
        validation_logits: used in place of scoring `validation`, which the model may have learnt.
    """
    if train is not None and validation is None:
        raise InputError("The rivals are tuned on `validation`. Give that too.")
    X, scored = test[0], options.judged(model.explain(*test).scored)
    assert scored.labels is not None
    outcome, subgroups = scored.outcome, aligned(subgroups, X, "subgroups")
    subgroups = pd.DataFrame(index=scored.texts.index) if subgroups is None else subgroups
    if not isinstance(subgroups, pd.DataFrame) or len(subgroups) != len(scored.texts):
        raise InputError("subgroups must be a DataFrame with a row for each record of X.")
    training = read_split(model.texts, train, outcome, "training") if train else None
    held_out = read_split(model.texts, validation, outcome, "validation") if validation else None
    if black_box is not None and not isinstance(black_box, np.ndarray):
        black_box = _predictions_of(black_box, X, outcome)
    others = {} if black_box is None else {"black_box": black_box}
    if edits.in_force(model.edits_):
        terms = model.unedited_contributions(X).to_numpy().reshape(scored.values.shape)
        others["unedited"] = outcome.probabilities(terms.sum(axis=1) + model.model_.intercept)
    if class_names:
        scored = dataclasses.replace(scored, outcome=outcome_of(class_names))
    scored.outcome.check(scored.labels[scored.counts > 0], "test")
    threshold, compared, metrics = None, dict[str, Predictions](), dict[str, Any]()
    if held_out is not None:
        labels, weights = held_out.labels, held_out.weights
        if validation_logits is None:
            validation_logits = scored.logits(scored.score(held_out.texts))
        logits = validation_logits.reshape(len(labels), -1)
        threshold = outcome.threshold(labels, outcome.probabilities(logits), weights)
        metrics["validation"] = outcome.metrics(labels, logits, threshold, weights)
    if training is not None and held_out is not None:
        names = choose_rivals(options.rivals, outcome.kind)
        choices = model.learnt_from_validation_, model.seed
        data = *weighed(training, held_out, outcome, model.class_weight), scored.texts
        fit = functools.partial(rival_predictions, names, outcome, *data, *choices)
        compared |= remembered(
            fit, names, choices, outcome.description(), *data[0], *data[1], scored.texts
        )
    compared |= {name: Predictions(probabilities) for name, probabilities in others.items()}

    ours = Predictions(scored.probabilities(), threshold)
    metrics |= evaluate(
        scored.labels, ours, compared, scored.groups, subgroups, model.seed, scored.weights, outcome
    )
    metrics["f1_threshold"] = threshold
    if scored.binary:
        judge = Judge(scored.labels, scored.groups, model.seed, scored.weights)
        chosen = [*map(float, options.thresholds), *([] if threshold is None else [threshold])]
        metrics["thresholds"] = threshold_metrics(judge, ours.probabilities[:, 1], chosen)
    if scored.drift is not None:
        metrics["drift"] = scored.drift.to_dict("records")
    if not scored.black_box:
        metrics["shift"] = shift_table(list(scored.terms), scored.values, scored.weights).to_dict()
    if verdict := _verdict(MODEL_NAMES[model.variant_], metrics, *outcome.measure):
        metrics["verdict"] = verdict
    if model.channel_scores_:
        metrics["channels"] = model.channel_scores_
    explainer, shown = Explainer(scored, model.seed), (options.records, options.include_text)
    findings = gather_findings(explainer, model.variant_, compared, *shown)
    given = {"train": training, "validation": held_out}
    splits = {name: split for name, split in given.items() if split is not None}
    splits["test"] = Labelled(scored.texts, scored.labels, scored.groups)
    sizes = {name: len(split.labels) for name, split in splits.items()}
    table = characteristics(splits, scored.outcome, model.kinds_, options.include_text)
    return Assessment(model, scored, metrics, findings, sizes, table)


def _predictions_of(other: Any, X: RecordTable, outcome: Outcome) -> Float[np.ndarray, "records _"]:
    if outcome.classes:
        if list(getattr(other, "classes_", ())) != list(outcome.classes):
            raise InputError(f"black_box must have the classes {list(outcome.classes)}.")
        return other.predict_proba(X)
    predicted = np.asarray(other.predict(X), float).reshape(-1, 1)
    if times := getattr(outcome, "times", ()):
        return np.c_[predicted, 1 - other.predict_survival(X, times)]
    return predicted


def _verdict(model: str, metrics: Mapping[str, Any], key: str, measure: str) -> str:
    """Whether the model beat the rival with the best test score."""
    rivals = {name: x[key] for name, x in metrics["baselines"].items() if name in RIVALS}
    if not rivals:
        return ""
    best = max(rivals, key=rivals.__getitem__)
    gap, rival = metrics["differences"][best][key], f"its best rival, {MODEL_NAMES[best]}"
    scores = f"test {measure} {metrics['test'][key]:.3f} against {rivals[best]:.3f}"
    if gap.get("low", 0) > 0:
        return f"{model} beat {rival}: {scores}."
    if gap.get("high", 0) < 0:
        return f"{model} lost to {rival}: {scores}."
    place = "level with"
    if abs(gap["difference"]) >= 0.0005:
        place = "ahead of" if gap["difference"] > 0 else "behind"
    return f"{model} was {place} {rival}, within chance: {scores}."
