"""How a time to an event is reported: its curves, its checks, its rival and its wording."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.evaluation.summary import Judge
from calm_jax.explanations.explanation import Explanation
from calm_jax.labels import Weights
from calm_jax.outcomes import survival_curves as curves
from calm_jax.outcomes.intervals import LEVEL, LogitErrors
from calm_jax.outcomes.proportional_hazards import HazardCheck
from calm_jax.outcomes.protocol import ByClass, Labels, Logits
from calm_jax.outcomes.reporting import (
    SHARED_METRICS,
    Estimate,
    Events,
    Models,
    Reporting,
    Rows,
    in_a_hundred,
    level_of_risks,
    spread_of_risks,
)
from calm_jax.outcomes.survival import Survival
from calm_jax.outcomes.survival_metrics import metric_key
from common_jax.errors import InputError
from common_jax.privacy import FEWEST_PATIENTS, Groups
from common_jax.reporting.page import percent


class SurvivalReporting(Reporting):
    outcome: Survival
    rivals = ("cox",)
    metrics = SHARED_METRICS | {
        "concordance": ("Concordance", "How often the earlier of two events has the higher risk"),
        "auc": ("AUC", "How often a patient with the event by then outranks one without"),
        "observed_rate": ("Observed risk", "Allowing for censoring and for competing events"),
        "observed_expected": ("Observed ÷ predicted", "1 is ideal; below 1, risks are too high"),
    }
    compared = "concordance", "auc", "brier"
    in_subgroups = "concordance", "brier", "mean_risk", "observed_rate"
    logged = ("concordance",)
    column, name, heading = "hazard_ratio", "Hazard ratio", "Hazard ratio"
    value_columns = "hazard_ratio", "observed_rate"
    total, raised, ratio = "log hazard ratio", "the hazard", "hazard ratio"
    output, outputs = "cause", "causes"

    @property
    def tells_causes(self) -> bool:
        return not self.outcome.any_event

    def cause_name(self, cause: Any) -> str:
        """What the page calls a cause; None is the only one, or any of them."""
        outcome = self.outcome
        if cause is None and outcome.any_event:
            return " or ".join(map(self.cause_name, outcome.output_names))
        cause = outcome.output_names[0] if cause is None else cause
        if isinstance(cause, str):
            return cause
        if not outcome.has_causes:
            return outcome.name or "the event"
        return f"{outcome.name or 'event'} = {cause}"

    @property
    def subject(self) -> str:
        return " or ".join(f"“{self.cause_name(cause)}”" for cause in self.outcome.output_names)

    def metric_name(self, key: str) -> tuple[str, str]:
        key, _, cause = key.partition(":")
        plain, _, time = key.partition("_at_")
        name, meaning = self.metrics[plain]
        name += f" by {self.outcome.written(float(time))}" if time else ""
        if cause:
            names = {str(each): self.cause_name(each) for each in self.outcome.output_names}
            return f"{name}: {names[cause]}", meaning
        return name + ", mean of the causes" * bool(self.outcome.judged_causes), meaning

    def leading(self, keys: Sequence[str]) -> list[str]:
        """Those of the latest time that has metrics, cause by cause."""
        judged = [
            t
            for t in self.outcome.times
            if {metric_key("brier", t, x) for x in self._causes} & {*keys}
        ]
        times = [None, *sorted(judged)[-1:]]
        each = (
            {metric_key(x, t, cause) for t in times for x in self.metrics} for cause in self._causes
        )
        return [key for own in each for key in keys if key in own]

    def events(self, labels: Labels) -> list[Events]:
        return [
            Events(self.cause_name(cause), labels[:, 0] == number, metric_key("", None, cause))
            for number, cause in enumerate(self._causes, 1)
        ]

    def characteristics(self, labels: Labels) -> dict[str, np.ndarray]:
        names = ["events"] if self._causes == [None] else map(self.cause_name, self._causes)
        flags = {f"{name}, n (%)": labels[:, 0] == at for at, name in enumerate(names, 1)}
        unit = f" in {self.outcome.time_unit}" * bool(self.outcome.time_unit)
        return flags | {f"follow-up{unit}, median (quartiles)": labels[:, 1]}

    def plain_ranking(self, metrics: Mapping[str, Any]) -> Iterator[str]:
        for cause in self._causes:
            if often := in_a_hundred(metrics, metric_key("concordance", None, cause)):
                name = self.cause_name(cause)
                yield f"Of two patients, the one with the earlier “{name}” ranks higher {often}."

    def plain_calibration(
        self, metrics: Mapping[str, Any], judge: Judge, predicted: ByClass
    ) -> Iterator[str]:
        test, intervals = metrics["test"], metrics["intervals"]
        for cause, events in zip(self._causes, self.events(judge.labels), strict=True):
            known = [t for t in self.outcome.times if metric_key("brier", t, cause) in test]
            if not known:
                continue
            key = functools.partial(metric_key, time=max(known), cause=cause)
            verdict = level_of_risks(intervals.get(key("observed_expected")), 1) + "."
            verdict += spread_of_risks(intervals.get(key("calibration_slope")))
            if judge.patients(events.marks & (judge.labels[:, 1] <= max(known))) < FEWEST_PATIENTS:
                verdict = "too few events to judge by."
            yield (
                f"For “{events.name}” by {self.outcome.written(max(known))} it predicted "
                f"{percent(test[key('mean_risk')])} on average, and "
                f"{percent(test[key('observed_rate')])} was observed: {verdict}"
            )

    def checks(
        self,
        judge: Judge,
        terms: Mapping[str, Float[np.ndarray, "records outputs"]],
        logits: Logits,
    ) -> dict[str, Any]:
        """The trend with time of each term, and of the whole logit, whose `term` is None."""
        weights = np.ones(len(logits)) if judge.weights is None else judge.weights
        everyone = curves.Followed(judge.labels, weights, pd.factorize(judge.groups)[0])
        rows, records = [], everyone.take(counted := weights > 0)
        for output, check in self._hazard_checks(records, logits[counted]):
            for name, values in [(None, logits), *terms.items()]:
                if trend := check.trend(values[counted, output]):
                    rows.append({"cause": self._causes[output], "term": name, **trend._asdict()})
        for row in rows:  # Bonferroni's correction, for the whole models and for the terms apart.
            alike = sum((other["term"] is None) == (row["term"] is None) for other in rows)
            row["changes"] = row["p"] * alike < 1 - LEVEL
        return {"proportional_hazards": rows}

    def _curves(
        self, labels: Labels, models: Models, weights: Weights, groups: Groups, shared: bool
    ) -> dict[str, Explanation]:
        outcome, records = self.outcome, curves.Followed(labels, weights, groups)
        count, last = len(self._causes), int(np.argmax(outcome.times))
        risks = {name: x[:, count:].reshape(len(x), count, -1) for name, x in models.items()}
        ours, logits = next(iter(risks.values())), next(iter(models.values()))[:, :count]
        ranks = ours[:, :, last] if count > 1 else logits
        title = "Kaplan-Meier, by predicted risk"
        overall = curves.risk_group_curves(title, outcome, records, ranks.sum(axis=1), None, shared)
        found, checks = {"kaplan_meier": overall}, dict(self._hazard_checks(records, logits))
        for at, cause in enumerate(self._causes):
            of = "" if cause is None else f": {self.cause_name(cause)}"
            time, own = outcome.times[last], {}
            if cause is not None:
                own["incidence"] = curves.risk_group_curves(
                    f"Incidence, by predicted risk{of}",
                    outcome,
                    records,
                    ranks[:, at],
                    at + 1,
                    shared,
                )
            own["calibration"] = curves.calibration_curve(
                f"Calibration{of}", outcome, records, ours[:, at], at + 1
            )
            lines = {
                name: x[:, at, last] for name, x in risks.items() if not np.isnan(x[0, at, last])
            }
            own["decision"] = curves.decision_curve(
                f"Decision curve at {outcome.written(time)}{of}", time, records, lines, at + 1
            )
            if at in checks and len(table := checks[at].slopes_by_period()) > 1:
                own["proportional_hazards"] = curves.slope_curve(
                    f"Proportional hazards{of}", outcome, table
                )
            found |= {metric_key(name, None, cause): each for name, each in own.items()}
        kinds = list(dict.fromkeys(name.partition(":")[0] for name in found))
        kinds = [*kinds[1:], kinds[0]] if count > 1 else kinds  # Incidences then come first.
        return dict(sorted(found.items(), key=lambda item: kinds.index(item[0].partition(":")[0])))

    def extremes(self, labels: Labels, logits: Logits, ranked: Rows) -> dict[str, Rows]:
        return {
            "Highest risk": ranked,
            "Lowest risk": ranked[::-1],
            "Lowest risk with an event": ranked[labels[ranked, 0] > 0][::-1],
        }

    def heights(self, logits: Logits) -> Float[np.ndarray, "records"]:
        return 1 - self.outcome.survival(logits, [max(self.outcome.times)])[:, 0]

    def format_prediction(self, risk: float) -> str:
        return f"{risk:.2f}" if risk < 1e4 else f"{risk:.2g}"

    def format_label(self, label: Any) -> str:
        number, time = int(label[0]), self.outcome.written(label[1])
        if not number:
            return f"censored at {time}"
        cause = self._causes[number - 1]
        return f"{'event' if cause is None else self.cause_name(cause)} at {time}"

    def estimates(self, logits: Logits, errors: LogitErrors | None) -> list[list[Estimate]]:
        """Each cause's risk by each time, the latest first."""
        outcome, order = self.outcome, np.argsort(self.outcome.times)[::-1]
        risks = outcome.incidence(logits, outcome.times)[..., None]
        if errors is not None:
            risks = np.concatenate([risks, outcome.incidence_interval(logits, errors, LEVEL)], -1)
        names = [
            f"Risk of {self.cause_name(cause)} by {outcome.written(outcome.times[at])}"
            for cause in outcome.output_names
            for at in order
        ]
        by_record = risks[:, :, order].reshape(len(logits), len(names), -1)
        return [
            [Estimate(x, *map(percent, y)) for x, y in zip(names, own, strict=True)]
            for own in by_record
        ]

    def label_columns(self, labels: Labels) -> dict[str, np.ndarray]:
        names = np.array([0, *(self.outcome.judged_causes or [1])], object)
        return {"event": names[labels[:, 0].astype(int)], "time": labels[:, 1]}

    def prediction_columns(self, logits: Logits) -> dict[str, Logits]:
        risks = self.outcome.incidence(logits, self.outcome.times)
        by_time = {f"risk_by:{t:g}": risks[..., at] for at, t in enumerate(self.outcome.times)}
        return {"log_hazard_ratio": logits} | by_time

    def interval_columns(self, logits: Logits, errors: LogitErrors) -> dict[str, Logits]:
        ends = self.outcome.incidence_interval(logits, errors, LEVEL)
        return {
            f"{name}_by:{time:g}": ends[:, :, at, end]
            for at, time in enumerate(self.outcome.times)
            for end, name in enumerate(("low", "high"))
        }

    def predictions_of(self, model: Any, X: Any) -> ByClass:
        """It has no risks, and so no Brier scores, beyond its own follow-up."""
        outcome, times = self.outcome, np.array(self.outcome.times)
        within = times <= (model.model_.outcome.horizon if hasattr(model, "model_") else np.inf)
        risks = np.full((len(X), len(self._causes), len(times)), np.nan)
        if not outcome.judged_causes:
            risks[:, 0, within] = 1 - model.predict_survival(X, times[within])
        elif list(getattr(model, "causes_", ())) == list(outcome.output_names):
            risks[:, :, within] = model.predict_incidence(X, times[within])
        else:
            raise InputError(f"black_box must have the causes {list(outcome.output_names)}.")
        logits = np.asarray(model.predict(X), float).reshape(len(X), -1)
        ranks = logits if logits.shape[1] == len(self._causes) else risks[:, :, times.argmax()]
        return np.c_[ranks, risks.reshape(len(X), -1)]

    @property
    def _causes(self) -> list[Any]:
        """Those that its labels tell apart, or None for their one kind of event."""
        return list(self.outcome.judged_causes) or [None]

    def _hazard_checks(
        self, records: curves.Followed, logits: Logits
    ) -> Iterator[tuple[int, HazardCheck]]:
        for output in () if self.outcome.any_event else range(self.outcome.outputs):
            labels = self.outcome.labels_of_output(records.labels, output)
            check = HazardCheck(labels, logits[:, output], records.weights, records.patients)
            if check.is_possible:
                yield output, check
