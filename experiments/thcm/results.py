"""The files that tell how a THCM-CAL model did on a cohort."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from common_jax.data.admissions.tidy import Admissions
from common_jax.files import write_json
from common_jax.reporting.spreadsheet import write_csv
from experiments.running.hosts import is_writer
from experiments.running.run_folder import FORMAT_VERSION
from thcm_jax.evaluation.held_out import Evaluation
from thcm_jax.predictor import ThcmPredictor
from thcm_jax.report.page import write_report

logger = logging.getLogger(__name__)


def write_results(
    folder: Path,
    model: ThcmPredictor,
    cohort: Admissions,
    evaluation: Evaluation,
    graphed: Iterable[str],
    settings: Mapping[str, object],
    report: Mapping[str, Any],
) -> None:
    """Writes the predictions, the `graphed` patients' graphs, the report and, last, the metrics.

    Every host must call this, since the model runs; one of them writes.
    """
    history, metrics = cohort.of_patients(graphed).history(), evaluation.metrics
    graph, parents = model.graph(history), parents_of(model, history)
    if not is_writer():
        return
    metrics.update(
        graphs={
            "patients": len(graph.patient_ids),
            "edges": len(graph.edges),
            "dropped_edges": graph.dropped_edges,
        },
        synthetic=cohort.synthetic,
        format_version=FORMAT_VERSION,
    )
    write_csv(folder / "predictions.csv", evaluation.predictions)
    if parents is not None:
        write_csv(folder / "parents.csv", parents)
    graph.to_json(folder / "graphs.json")
    graph.to_graphml(folder / "graphs.graphml")
    write_report(
        folder / "report.html",
        cohort,
        evaluation,
        graph,
        history=model.history_,
        selected_epoch=model.selected_epoch_,
        settings=settings,
        include_text=report["include_text"],
        records=report["records"],
        parents=parents,
    )
    write_json(folder / "metrics.json", metrics)
    scores, caveat = metrics["test"], ", on SYNTHETIC data: these say nothing of real patients"
    logger.info(metrics["verdict"])
    logger.info(
        f"Test R@10 {scores['recall_at_10']:.4f}, R@20 {scores['recall_at_20']:.4f}, coverage "
        f"{scores['coverage']:.3f} with {scores['mean_set_size']:.1f} codes a set"
        f"{caveat * cohort.synthetic}."
    )


def parents_of(model: ThcmPredictor, history: Admissions) -> pd.DataFrame | None:
    """What `ThcmPredictor.parents` gives, or None under the paper's recipe, which has none."""
    return model.parents(history) if model.recipe == "auto" else None
