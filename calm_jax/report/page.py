"""The report on a CALM model: one HTML page that opens offline."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calm_jax import edits
from calm_jax.estimator import CalmEstimator
from calm_jax.evaluation import summary
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.gains import free_text_label
from calm_jax.explanations.scored import NOT_CONFIRMED, ScoredRecords
from calm_jax.explanations.values import selection_note
from calm_jax.inputs import RecordTable
from calm_jax.model.blocks import Curves
from calm_jax.model.channels import channels_of
from calm_jax.report import opening
from calm_jax.report.assessment import Assessment
from calm_jax.report.findings import (
    MODEL_NAMES,
    PHRASE_RECORDS,
    Findings,
    confirmed_first,
    other_name,
    record_findings,
)
from calm_jax.report.records import record_panels
from calm_jax.settings import resolve
from common_jax.privacy import FEWEST_IN_A_SUMMARY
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
_SHIFTS, _PAIRS, _WORDINGS, _EFFECTS = 15, 15, 20, 15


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
    # Without the frozen fit, and not one fold's for all.
    history = [row for row in model.history_ if row.get("step") != 0 and not found.folds]
    words, (measure, measure_name) = scored.outcome.reporting, scored.outcome.measure
    history_columns = {
        "step": ("Step", 0),
        "loss": ("Training loss", 4),
        f"validation_{measure}": (f"Validation {measure_name}", 3),
        "seconds": ("Seconds", 1),
        "tokens_per_second": ("Tokens a second", 0),
    }
    keys = list(metrics["test"])
    leading, title = words.leading(keys), _TITLES[scored.black_box]
    if scored.outcome.name or scored.outcome.has_causes:
        title = f"Predicting {words.subject}" + " with a black box" * scored.black_box
    data_warnings = [warning for warning in study.warnings if warning not in found.leaks]
    write_page(
        path,
        "calm_jax",
        "report.html",
        **vars(study) | {"title": study.title or title},
        summary=opening.summary(found, bool(data_warnings)),
        folds=found.folds,
        model=MODEL_NAMES[variant],
        split_sizes=found.split_sizes,
        kinds=_kinds(model),
        learnt_from_validation=model.learnt_from_validation_,
        cuts_texts=model.model_.segmenter.pooling == "eos",
        characteristics=found.characteristics,
        weighted=scored.weights is not None,
        measure=measure_name,
        headline=metrics["test"].get(measure),
        leaks=found.leaks,
        withheld_classes=found.withheld_classes,
        compared=[key for key in leading if key.startswith(words.compared)],
        subgroup_tables=_subgroup_tables(found, leading),
        shifts=_shifts(metrics.get("shift", {})),
        patients=len(pd.unique(scored.groups)),
        components=len(scored.components),
        metrics=metrics,
        leading_metrics={
            key: x for key, x in metrics["test"].items() if key in (measure, *leading)
        },
        other_metrics={
            key: x for key, x in metrics["test"].items() if key not in (measure, *leading)
        },
        metric_names={key: words.metric_name(key) for key in [*words.metrics, *keys]},
        other_names={key: other_name(key, variant) for key in metrics["baselines"]},
        resamples=RESAMPLES,
        fewest_patients=FEWEST_IN_A_SUMMARY,
        most_subgroups=summary.MOST_SUBGROUPS,
        curves={curve.title: figure_uri(curve.figure()) for curve in findings.curves.values()},
        **_gain_parts(findings),
        has_found_pairs=variant in ("calm", "distill"),
        **_explanation_parts(findings),
        edits=model.edits_,
        withheld_edits=[] if findings.include_text else _small_edits(model.edits_),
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
        **_explanation_parts(record_findings(scored)),
    )


def _small_edits(log: Sequence[edits.Edit]) -> list[int]:
    """The numbers of those whose counts and metrics describe a few patients."""
    return [
        edit.number
        for edit in log
        if 0 < (edit.changed_patients or edit.changed_records) < FEWEST_IN_A_SUMMARY
        or 0 < edit.records < FEWEST_IN_A_SUMMARY
    ]


def _subgroup_tables(found: Assessment, keys: Sequence[str]) -> dict[str, list[str]]:
    """The metrics to break down, under the name of each kind of event; or under ""."""
    words = found.test.outcome.reporting
    shown = [key for start in words.in_subgroups for key in keys if key.startswith(start)]
    events = {each.name: each.suffix for each in words.events(found.judge.labels)} or {"": ""}
    return {name: [key for key in shown if key.endswith(end)] for name, end in events.items()}


def _shifts(by_term: Mapping[str, float]) -> list[dict[str, Any]]:
    """Rows for the largest shifts, and one for the sum of the others."""
    items = list(by_term.items())
    shown, rest = items[:_SHIFTS], [shift for _, shift in items[_SHIFTS:]]
    shown += [(f"{len(rest):,} other terms", sum(rest))] if rest else []
    return _with_bars(pd.DataFrame(shown, columns=["name", "shift"]), "shift") if shown else []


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


def _gain_parts(found: Findings) -> dict[str, Any]:
    """The values that the template of gains reads."""
    if found.gains is None or found.gains.table.empty:
        return {"gains": []}
    scored, table, label = found.scored, found.gains.table, free_text_label(found.scored)
    names = [label] * bool(scored.free_text) + scored.components
    return {
        "gains": _with_bars(table.assign(name=table.index), "gain", table[["low", "high"]]),
        "free_text_label": label,
        "withheld_gains": [name for name in names if name not in table.index],
    }


def _shown_settings(model: CalmEstimator, has_epochs: bool) -> dict[str, Any]:
    params, variant = model.get_params(), model.variant_
    params |= {"backbone": model.backbone_ or "none", "lora_targets": model.lora_targets_}
    names = _SETTINGS + (_EPOCH_SETTINGS if has_epochs else []) + _VARIANT_SETTINGS.get(variant, [])
    if variant == "distill" or params.get("teacher") is not None:
        names += _DISTILLATION_SETTINGS
    params["tuned_layers"] = model.tuned_layers_
    names += [name for name in ("tuned_layers", "class_weight") if params[name]]
    return {name: "all" if params[name] is None else params[name] for name in names}


def _explanation_parts(found: Findings) -> dict[str, Any]:
    """The values that the templates of explanations read; None for a part that is left out."""
    audit, scored = found.wording_audit, found.scored
    return {
        "scored": scored,
        "words": scored.outcome.reporting,
        "black_box": scored.black_box,
        "include_text": found.include_text,
        "single": found.parts[0].scored.single,
        "unit": scored.unit,
        "tested": len(scored.texts),
        "long_names": np.median([len(name) for name in scored.components]) > 24,
        "not_confirmed": NOT_CONFIRMED,
        "phrase_records": PHRASE_RECORDS,
        "has_bands": scored.errors is not None,
        "pair_count": len(scored.pairs),
        "by_cause": [_term_parts(part, found, at) for at, part in enumerate(found.parts)],
        "audit": audit and {"title": audit.title, "count": len(audit.table)},
        "wordings": audit and _with_bars(audit.table[:_WORDINGS], "gap"),
        "records": record_panels(found),
    }


def _term_parts(found: Findings, whole: Findings, place: int) -> dict[str, Any]:
    """The values that the template of terms reads, for one cause if they compete."""
    scored, words = found.scored, whole.scored.outcome.reporting
    return {
        "of": "" if scored.cause is None else f": {words.cause_name(scored.cause)}",
        "id": f"-{place + 1}" if place else "",
        "influences": found.influence and _ranked(found.influence.table, scored),
        "effects": _effect_rows(found),
        "withheld": [name for name in found.withheld if name in scored.components],
        "unconfirmed": scored.unconfirmed,
        "cards": [_card(name, each, words.output) for name, each in found.values.items()],
        "phrases": [
            _phrase_card(name, each.table, words.output) for name, each in found.phrases.items()
        ],
        "pairs": found.pairs and _ranked(found.pairs.table, scored, _PAIRS),
        "pair_matrix": found.pair_matrix and figure_uri(found.pair_matrix.figure()),
        "heatmaps": [{"label": h.title, "image": figure_uri(h.figure())} for h in found.heatmaps],
    }


def _effect_rows(found: Findings) -> list[dict[str, Any]]:
    """Those of the leading components that are told from chance."""
    if found.effects is None:
        return []
    table = found.effects.table
    names = [x for x in table["component"].unique() if x not in found.scored.unconfirmed]
    table = table[table["component"].isin(names[:_EFFECTS])]
    sizes = table[["effect", "low", "high"]].astype(float)
    sizes = np.log(sizes) if found.scored.outcome.reporting.ratio else sizes
    return (
        _with_bars(table.assign(size=sizes["effect"]), "size", sizes[["low", "high"]])
        if names
        else []
    )


def _with_bars(table: pd.DataFrame, column: str, intervals: Any = None) -> list[dict[str, Any]]:
    bars = bars_from_zero(table[column], intervals)
    rows = table.to_dict("records")
    return [{**row, "bar": bar} for row, bar in zip(rows, bars, strict=True)]  # type: ignore


def _ranked(
    table: pd.DataFrame, scored: ScoredRecords, most: int | None = None
) -> list[dict[str, Any]]:
    table = confirmed_first(table, scored)[:most]
    return _with_bars(table.assign(name=table.index), "influence", table[["low", "high"]])


def _card(name: str, values: Explanation, output: str) -> dict[str, Any]:
    table = values.table
    of_class = f"; {output} “{table['class'].iloc[0]}”" if "class" in table else ""
    card = {"name": name, "note": selection_note(table) + of_class}
    if "number" in table:
        return card | {"image": figure_uri(values.draw("", table))}
    rows = _with_bars(table[table["shown"] != ""], "contribution")
    return card | {"rows": rows, "long": max(len(row["value"]) for row in rows) > 80}


def _phrase_card(name: str, table: pd.DataFrame, output: str) -> dict[str, Any]:
    note = f"{output} “{table['class'].iloc[0]}”" if "class" in table else ""
    shown = table[table["shown"]].sort_values("contribution", ascending=False)
    rows = _with_bars(shown.rename(columns={"phrase": "value"}), "contribution")
    return {"name": name, "note": note, "rows": rows, "long": False}
