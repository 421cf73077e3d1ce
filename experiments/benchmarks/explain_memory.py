"""Measures the peak memory of explanations, the report and edits, beside that of `predict_proba`.

    python -m experiments.benchmarks.explain_memory [--records=50000] [--classes=2,20]

The cohorts are generated, and the models read no backbone. Each call has a process of its own, so
its peak resident memory includes Python, the libraries, the model and the records.
"""

import multiprocessing
import pickle
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from experiments.command_line.command import run_command

_RECORDS = flags.DEFINE_integer("records", 50_000, "How many are scored.", lower_bound=100)
_COMPONENTS = flags.DEFINE_integer("components", 50, "The columns of each.", lower_bound=2)
_CLASSES = flags.DEFINE_list("classes", "2,20", "The numbers of classes to measure with.")
_CELLS = flags.DEFINE_multi_enum("cells", ["numbers", "texts"], ["numbers", "texts"], "Of these.")

_TRAINING_RECORDS, _WORDS_A_TEXT, _VOCABULARY = 400, 4, 200


def _predict(model: Any, X: pd.DataFrame, y: np.ndarray, folder: Path) -> None:
    model.predict_proba(X)


def _explain(model: Any, X: pd.DataFrame, y: np.ndarray, folder: Path) -> None:
    found = model.explain(X, y)
    for each in (found.influence(), found.risk_by_value("x0"), found.record(0)):
        each.save(folder / "figure.svg")
    found.curves()
    if model.kinds_["x0"] == "text":
        found.phrases("x0")


def _report(model: Any, X: pd.DataFrame, y: np.ndarray, folder: Path) -> None:
    model.write_report(folder / "report.html", X, y)


def _report_with_rivals(model: Any, X: pd.DataFrame, y: np.ndarray, folder: Path) -> None:
    half = _TRAINING_RECORDS // 2
    train, validation = (X[:half], y[:half]), (X[half : 2 * half], y[half : 2 * half])
    rivals = "tfidf", "logistic", "boosted_trees"
    model.write_report(folder / "r.html", X, y, train=train, validation=validation, rivals=rivals)


def _edit(model: Any, X: pd.DataFrame, y: np.ndarray, folder: Path) -> None:
    model.scale_component("x1", 0.5)
    model.recalibrate(X, y)  # With an edit in force, it does all that any edit with records does.


_CALLS = {"predict_proba": _predict, "explain": _explain, "write_report": _report, "edits": _edit}
_CALLS["write_report with baselines"] = _report_with_rivals


def prepare(folder: Path, records: int, components: int, classes: int, cells: str) -> None:
    """Stores a fitted model, and new records with their labels. The first column tells those."""
    from calm_jax import CalmClassifier

    random, size = np.random.default_rng(0), records + _TRAINING_RECORDS
    y = np.arange(size) % classes
    if cells == "numbers":
        X = pd.DataFrame(random.normal(size=(size, components)).round(2))
        X[0] += y
    else:
        words = np.array(["".join(random.choice([*"abcdefghij"], 6)) for _ in range(_VOCABULARY)])
        drawn = random.integers(_VOCABULARY, size=(components, size, _WORDS_A_TEXT))
        drawn[0, :, 0] = y
        X = pd.DataFrame({at: [*map(" ".join, words[own])] for at, own in enumerate(drawn)})
    X = X.add_prefix("x")
    model = CalmClassifier(channels=("numbers", "words")).fit(X[records:], y[records:])
    model.save(folder / "model")
    (folder / "records").write_bytes(pickle.dumps((X[:records], y[:records])))


def peak_mib(folder: Path, call: str) -> float:
    """The peak resident memory of this process, once it has made one of the calls."""
    from calm_jax import CalmClassifier

    X, y = pd.read_pickle(folder / "records")
    _CALLS[call](CalmClassifier.load(folder / "model"), X, y, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def _in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    for cells in _CELLS.value:
        for classes in map(int, _CLASSES.value):
            with tempfile.TemporaryDirectory() as name:
                folder, peaks = Path(name), {}
                sizes = _RECORDS.value, _COMPONENTS.value, classes
                _in_a_new_process(prepare, folder, *sizes, cells)
                for call in _CALLS:
                    peaks[call] = peak = _in_a_new_process(peak_mib, folder, call)
                    size = f"{peak:,.0f} MiB, {peak / peaks['predict_proba']:.2f} times"
                    print(f"{cells}, {classes} classes, {call}: {size}", flush=True)


if __name__ == "__main__":
    run_command(main)
