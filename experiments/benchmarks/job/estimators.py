"""Work that goes through the estimator as a user would call it, and so runs on any release."""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import jax.monitoring
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import average_precision_score

from calm_jax import CalmClassifier
from experiments.benchmarks.job.table import BATCH_SIZE, TableJob
from experiments.benchmarks.settings import Settings
from experiments.markdown import Row

COLUMNS, WARM_UP_RECORDS = 100, 50
_FITTED_RECORDS, _SHORT_NOTE = 300, 400


def frozen_job(job: TableJob) -> Row:
    """The default recipe, with no cache."""
    return _fit_and_report(job, lora_targets="none", cache_dir=False)


def lora_job(job: TableJob) -> Row:
    """The paper's recipe."""
    return _fit_and_report(job, recipe="paper", epochs=job.settings.epochs, patience=None)


def convex_fit(job: TableJob, cache: str, **options: Any) -> Row:
    """`fit` on the training and validation records, whose states are in `cache`."""
    frozen = {"lora_targets": "none", "learn_from_validation": True, "check_leaks": False}
    model = _estimator(job, cache_dir=cache, **frozen, **options)
    started = time.perf_counter()
    model.fit(*job.train, validation=job.validation)
    seconds = time.perf_counter() - started
    risks = model.decision_function(job.test.texts)
    return {"seconds": seconds, "auc_pr": average_precision_score(job.test.labels, risks)}


def wide_record(settings: Settings) -> Row:
    """One record of numbers and, in every fifth column, a category."""
    random, count = np.random.default_rng(settings.seed), 2000 + WARM_UP_RECORDS + settings.calls
    table = pd.DataFrame(random.normal(50, 10, (count, COLUMNS)).round(1)).add_prefix("x")
    for name in table.columns[::5]:
        table[name] = random.choice(["low", "usual", "high"], count)
    labels = random.random(count) < expit((table["x1"] - 50) / 10)
    model = CalmClassifier(lora_targets="none", bags=2).fit(table[:2000], labels[:2000])
    return _one_at_a_time(model, table[2000:])


def short_note(job: TableJob) -> Row:
    """One record whose texts are cut to a few hundred characters each."""
    texts, labels = job.train.texts[:_FITTED_RECORDS], job.train.labels[:_FITTED_RECORDS]
    model = _estimator(job, lora_targets="none", cache_dir=False, bags=2)
    model.fit(texts.map(lambda text: text[:_SHORT_NOTE]), labels)
    new = job.test.texts[: WARM_UP_RECORDS + job.settings.calls]
    return _one_at_a_time(model, new.map(lambda text: text[:_SHORT_NOTE]))


def _one_at_a_time(model: CalmClassifier, records: pd.DataFrame) -> Row:
    """Milliseconds of `predict_proba`, and the programs compiled after the warm-up."""
    logging.getLogger("calm_jax").setLevel(logging.ERROR)
    times, compiled_at = list[float](), list[int]()

    def note(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            compiled_at.append(len(times))

    jax.monitoring.register_event_duration_secs_listener(note)
    for record in [records.iloc[[row]] for row in range(len(records))]:
        started = time.perf_counter()
        model.predict_proba(record)
        times.append(1000 * (time.perf_counter() - started))
    jax.monitoring.unregister_event_duration_listener(note)
    warm = times[WARM_UP_RECORDS:]
    late = sum(place >= WARM_UP_RECORDS for place in compiled_at)
    return {"first": times[0], "median": np.median(warm), "slowest": max(warm), "compiles": late}


def _estimator(job: TableJob, **options: Any) -> CalmClassifier:
    settings = job.settings
    options |= {"batch_size": BATCH_SIZE, "seed": settings.seed, "dtype": settings.dtype}
    return CalmClassifier(job.checkpoint, settings.layers or None, verbose=False, **options)


def _fit_and_report(job: TableJob, **options: Any) -> Row:
    model = _estimator(job, **options).fit(*job.train, validation=job.validation)
    with tempfile.TemporaryDirectory() as folder:
        metrics = model.write_report(Path(folder, "report.html"), *job.test[:2])
    return {"auc_pr": metrics["test"]["auc_pr"]}
