"""The report on a CALM model: one HTML page that opens offline."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from calm_jax import edits
from calm_jax.estimator import CalmEstimator
from calm_jax.evaluation import summary
from calm_jax.inputs import RecordTable
from calm_jax.model.blocks import Curves
from calm_jax.model.channels import channels_of
from calm_jax.report.assessment import Assessment
from calm_jax.report.findings import MODEL_NAMES, other_name, record_findings
from calm_jax.report.parts import explanation_parts
from calm_jax.settings import resolve
from common_jax.reporting.bars import bars_from_zero
from common_jax.reporting.bootstrap import RESAMPLES
from common_jax.reporting.figures import figure_uri, history_image
from common_jax.reporting.page import write_page

_SETTINGS = ["recipe", "backbone", "num_layers", "lora_targets", "seed"]
_EPOCH_SETTINGS = ["epochs", "batch_size", "balance", "learning_rate", "head_learning_rate"]
_EPOCH_SETTINGS += ["lora_rank", "lora_alpha"]
_VARIANT_SETTINGS = {
    "calm2": ["pair_rank", "pair_weight", "pair_learning_rate"],
    "text_pairs": ["pair_weight"],
}
_DISTILLATION_SETTINGS = ["distill_temperature", "distill_alpha"]
_TITLES = {False: "CALM: a risk model that explains itself", True: "A black-box risk model"}
_SHIFTS = 15


@dataclasses.dataclass(frozen=True)
class Study:
    """What the page says of the data and the machine.

    Attributes:
        counts: each filter, with the records that it leaves.
        warnings: what the checks of the data found. They may quote it, so they are record text.
        section_report: how notes were split. It quotes headings, so it is record text too.
        machine: rows for the table of settings.
    """

    title: str = ""
    description: str = ""
    synthetic: bool = False
    counts: Sequence[tuple[str, int]] = ()
    warnings: Sequence[str] = ()
    section_report: str = ""
    machine: Mapping[str, str] = dataclasses.field(default_factory=dict)


def write_report(path: Path, found: Assessment, study: Study) -> None:
    """Writes the page of an assessment."""
    model, findings, metrics = found.model, found.findings, found.metrics
    scored, variant = findings.scored, model.variant_
    history = [row for row in model.history_ if row.get("step") != 0]  # Without the frozen fit.
    words, (measure, measure_name) = scored.outcome.reporting, scored.outcome.measure
    history_columns = {
        "step": ("Step", 0),
        "loss": ("Training loss", 4),
        f"validation_{measure}": (f"Validation {measure_name}", 3),
        "seconds": ("Seconds", 1),
        "tokens_per_second": ("Tokens a second", 0),
    }
    keys = list(metrics["test"])
    write_page(
        path,
        "calm_jax",
        "report.html",
        **vars(study) | {"title": study.title or _TITLES[scored.black_box]},
        model=MODEL_NAMES[variant],
        split_sizes=found.split_sizes,
        kinds=_kinds(model),
        channel_gains=_channel_gains(model.channel_scores_),
        learnt_from_validation=model.learnt_from_validation_,
        cuts_texts=model.model_.segmenter.pooling == "eos",
        characteristics=found.characteristics,
        weighted=scored.weights is not None,
        measure=measure_name,
        compared=[key for key in keys if key.startswith(words.compared)],
        subgroup_keys=[
            key for start in words.in_subgroups for key in keys if key.startswith(start)
        ],
        shifts=_shifts(metrics.get("shift", {})),
        patients=len(pd.unique(scored.groups)),
        components=len(scored.components),
        metrics=metrics,
        metric_names={key: _metric_name(key, words.metrics) for key in [*words.metrics, *keys]},
        other_names={key: other_name(key, variant) for key in metrics["baselines"]},
        resamples=RESAMPLES,
        fewest_patients=summary.FEWEST_PATIENTS,
        most_subgroups=summary.MOST_SUBGROUPS,
        curves={curve.title: figure_uri(curve.figure()) for curve in findings.curves.values()},
        **explanation_parts(findings),
        edits=model.edits_,
        edits_in_force=[edit.number for edit in edits.in_force(model.edits_)],
        history=history,
        history_columns=history_columns,
        history_curves={
            history_columns[key][0]: history_image(history, key, model.selected_epoch_)
            for key in ("loss", f"validation_{measure}")
            if history
        },
        selected_epoch=model.selected_epoch_,
        settings=_shown_settings(model, bool(history)) | dict(study.machine),
    )


def write_records(path: Path, model: CalmEstimator, X: RecordTable, description: str) -> None:
    """Writes a page that explains each of some new records."""
    scored = model.explain(X).scored
    write_page(
        path,
        "calm_jax",
        "new_records.html",
        title="What the model makes of these records",
        description=description,
        synthetic=False,
        model=MODEL_NAMES[model.variant_],
        cuts_texts=model.model_.segmenter.pooling == "eos",
        drift=[] if scored.drift is None else scored.drift["message"].tolist(),
        edits=edits.in_force(model.edits_),
        **explanation_parts(record_findings(scored)),
    )


def _metric_name(key: str, names: Mapping[str, tuple[str, str]]) -> tuple[str, str]:
    plain, _, time = key.partition("_at_")
    name, meaning = names[plain]
    return f"{name} by {time}" if time else name, meaning


def _shifts(by_term: Mapping[str, float]) -> list[dict[str, Any]]:
    """Rows for the largest shifts, and one for the sum of the others."""
    items = list(by_term.items())
    shown, rest = items[:_SHIFTS], [shift for _, shift in items[_SHIFTS:]]
    shown += [(f"{len(rest):,} other terms", sum(rest))] if rest else []
    bars = bars_from_zero(pd.Series([shift for _, shift in shown])) if shown else []
    return [
        {"name": name, "shift": x, "bar": bar} for (name, x), bar in zip(shown, bars, strict=True)
    ]


def _kinds(model: CalmEstimator) -> list[dict[str, Any]]:
    """The components, by their kind and how they are read."""
    curves, rows = model.model_.block(Curves), dict[tuple[str, str], list[str]]()
    directions = dict(zip(curves.components, curves.directions, strict=True)) if curves else {}
    for name, kind in model.kinds_.items():
        how = " and ".join(channels_of(kind, resolve(model).channels)) or "none, so it adds nothing"
        if direction := directions.get(name):
            how += ", only rising" if direction > 0 else ", only falling"
        rows.setdefault((kind, how), []).append(name)
    return [{"kind": kind, "channels": how, "names": names} for (kind, how), names in rows.items()]


def _channel_gains(scores: Mapping[str, float]) -> dict[str, float]:
    return {
        name.removeprefix("without "): scores["all"] - score
        for name, score in scores.items()
        if name != "all"
    }


def _shown_settings(model: CalmEstimator, has_epochs: bool) -> dict[str, Any]:
    params, variant = model.get_params(), model.variant_
    names = _SETTINGS + (_EPOCH_SETTINGS if has_epochs else []) + _VARIANT_SETTINGS.get(variant, [])
    if variant == "distill" or params.get("teacher") is not None:
        names += _DISTILLATION_SETTINGS
    names += ["class_weight"] if params.get("class_weight") else []
    shown = {name: params[name] for name in names if name in params}
    return {name: "all" if value is None else value for name, value in shown.items()}
