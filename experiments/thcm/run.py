"""A THCM-CAL experiment, from a config to a run folder."""

import logging
from pathlib import Path

from ml_collections import ConfigDict

from common_jax.data.admissions.tidy import Admissions
from common_jax.errors import InputError
from common_jax.files import write_json
from common_jax.reporting.spreadsheet import write_csv
from experiments.running.hosts import is_writer, wait_for_hosts
from experiments.running.model_reader import write_reader
from experiments.running.run_folder import FORMAT_VERSION, claim_folder
from experiments.thcm.inputs import make_predictor, read_data, stored_reader
from thcm_jax.evaluation import Evaluation, evaluate
from thcm_jax.graph import Graph
from thcm_jax.predictor import ThcmPredictor
from thcm_jax.report import write_report
from thcm_jax.storage import extractor_name

logger = logging.getLogger(__name__)


def run_thcm(config: ConfigDict, workdir: Path) -> None:
    """Trains on the train split, stops and calibrates on validation, and scores test once."""
    model = make_predictor(config).set_params(
        checkpoint_dir=workdir / "checkpoints",
        profile_dir=workdir / "profile" if config.profile else None,
    )
    report = config.report
    if report.records is None or min(report.records, report.graph_patients or 0) < 0:
        raise InputError("report.records and report.graph_patients count patients: give 0 or more.")
    cohort = read_data(config)
    validation = _validation(cohort)
    claim_folder(workdir, config, cohort.fingerprint())

    model.fit(cohort.part("train"), validation=validation)
    logger.info("Scoring the test patients and the baselines.")
    evaluation = evaluate(model, cohort)
    graphed = cohort.part("test").patients[: report.graph_patients]
    graph = model.graph(cohort.of_patients(graphed).history())
    if is_writer():
        model.save(workdir / "model")
        write_reader(workdir / "model", *stored_reader(config))
        _write_results(workdir, config, model, cohort, evaluation, graph)
    wait_for_hosts("outputs written")


def _validation(cohort: Admissions) -> Admissions | None:
    for name in ("train", "test"):
        if not len(cohort.part(name)):
            raise InputError(
                f"{cohort.origin}: the split by patient leaves none of the "
                f"{len(cohort.patients):,} patients in {name}. Add patients, or give a table "
                "with a split column and name it in data.split."
            )
    validation = cohort.part("validation")
    if len(validation.patients) >= 2:
        return validation
    logger.warning(
        "Stopping and calibration need a patient each, and the validation split has "
        f"{len(validation.patients)}. Training patients are held out in its place."
    )
    return None


def _write_results(
    workdir: Path,
    config: ConfigDict,
    model: ThcmPredictor,
    cohort: Admissions,
    evaluation: Evaluation,
    graph: Graph,
) -> None:
    metrics = evaluation.metrics
    metrics.update(
        resumed_from_step=model.resumed_from_step_,
        graphs={
            "patients": len(graph.patient_ids),
            "edges": len(graph.edges),
            "dropped_edges": graph.dropped_edges,
        },
        synthetic=cohort.synthetic,
        format_version=FORMAT_VERSION,
    )
    write_csv(workdir / "predictions.csv", evaluation.predictions)
    graph.to_json(workdir / "graphs.json")
    graph.to_graphml(workdir / "graphs.graphml")
    write_report(
        workdir / "report.html",
        cohort,
        evaluation,
        graph,
        history=model.history_,
        selected_epoch=model.selected_epoch_,
        settings={
            "backbone": config.backbone.name,
            "num_layers": config.backbone.num_layers or "all",
            "extractor": extractor_name(model.extractor),
            "seed": config.seed,
            **config.model,
            **config.loss,
            **config.train,
        },
        include_text=config.report.include_text,
        records=config.report.records,
    )
    write_json(workdir / "metrics.json", metrics)
    scores = metrics["test"]
    logger.info(
        f"Test R@10 {scores['recall_at_10']:.4f}, R@20 {scores['recall_at_20']:.4f}, coverage "
        f"{scores['coverage']:.3f} with {scores['mean_set_size']:.1f} codes a set"
        + (", on SYNTHETIC data: these say nothing of real patients." if cohort.synthetic else ".")
    )
