"""The estimator's methods that explain it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from calm_jax import edits
from calm_jax.evaluation.baselines import tfidf_baseline
from calm_jax.evaluation.metrics import classification_metrics, f1_threshold
from calm_jax.evaluation.summary import Predictions, evaluate
from calm_jax.explanations.explainer import Explainer
from calm_jax.explanations.explanation import Explanation
from calm_jax.inputs import RecordTable, class_indices
from calm_jax.methods.editing import EditMethods
from calm_jax.report.findings import RECORDS, gather_findings
from calm_jax.report.page import Study, render_report
from common_jax.errors import InputError
from common_jax.files import write_text

RecordsAndLabels = tuple[RecordTable, ArrayLike]


class ExplanationMethods(EditMethods):
    """Explanations and the report, both of the model with its edits in force."""

    def explain(
        self, X: RecordTable, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Explainer:
        """Scores records once, for all the explanations of them.

        `y` adds observed rates and the curves; `groups` names each record's patient, for intervals.
        The result describes the model as it is now, whatever is edited later.
        """
        return Explainer(self._scored(X, y, groups), self.seed)

    def what_if(
        self,
        record: Mapping[str, Any] | pd.Series | pd.DataFrame | str,
        component: str,
        texts: Any,
        *,
        of_class: Any = None,
    ) -> Explanation:
        """One record's exact risk if `component` had another text, or each of a list of them."""
        if isinstance(record, pd.Series):
            record = pd.DataFrame([record])
        found = self.explain([record] if isinstance(record, Mapping | str) else record)
        labels = found.scored.texts.index
        if len(labels) != 1:
            raise InputError(f"what_if takes one record, not {len(labels)}.")
        return found.what_if(labels[0], component, texts, of_class=of_class)

    def write_report(
        self,
        path: str | os.PathLike[str],
        X: RecordTable,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        subgroups: pd.DataFrame | None = None,
        train: RecordsAndLabels | None = None,
        validation: RecordsAndLabels | None = None,
        black_box: Any = None,
        records: int | Sequence[Any] = RECORDS,
        include_text: bool = True,
        title: str = "",
        description: str = "",
        synthetic: bool = False,
    ) -> dict[str, Any]:
        """Writes the report on test records as one HTML page, and returns its metrics.

        Args:
            groups: each record's patient, for intervals.
            subgroups: columns to break the metrics down by, with a row for each record.
            train: a pair (X, y) to fit the TF-IDF baseline on. It needs `validation` too.
            validation: a pair (X, y) to choose F1's threshold on.
            black_box: a fitted classifier of the same classes, to compare with.
            records: how many records to explain, or their labels in X's index.
            include_text: False leaves out all record text and the labels of X's index.
            synthetic: marks the page as describing generated data.
        """
        if train is not None and validation is None:
            raise InputError("The TF-IDF baseline is tuned on `validation`. Give that too.")
        if black_box is not None and list(black_box.classes_) != list(self.classes_):
            raise InputError(f"black_box must have the classes {self.classes_.tolist()}.")
        found = self.explain(X, y, groups)
        test, sizes = found.scored, {}
        subgroups = pd.DataFrame(index=test.texts.index) if subgroups is None else subgroups
        if not isinstance(subgroups, pd.DataFrame) or len(subgroups) != len(test.texts):
            raise InputError("subgroups must be a DataFrame with a row for each record of X.")
        assert test.labels is not None
        metrics: dict[str, Any] = {}
        threshold, others = None, {}
        if validation is not None:
            held = self._scored(*validation)
            assert held.labels is not None
            outcome = held.labels, held.probabilities()
            threshold = f1_threshold(*outcome) if test.binary else None
            metrics["validation"] = classification_metrics(*outcome, threshold)
            if train is not None:
                texts = self.texts(train[0])
                labels = class_indices(train[1], len(texts), self.classes_, "training")
                splits = (texts, labels), (held.texts, held.labels)
                others["tfidf"] = tfidf_baseline(*splits, test.texts, len(test.classes))
                sizes["train"] = len(texts)
            sizes["validation"] = len(held.texts)
        if black_box is not None:
            others["black_box"] = Predictions(black_box.predict_proba(X))
        if edits.in_force(self.edits_):
            others["unedited"] = Predictions(self._scored(X, edited=False).probabilities())
        model = Predictions(test.probabilities(), threshold)
        metrics |= evaluate(test.labels, model, others, test.groups, subgroups, self.seed)
        metrics |= {"f1_threshold": threshold}
        study = Study(title, description, synthetic, split_sizes=sizes | {"test": len(test.texts)})
        findings = gather_findings(found, self.variant_, others, records, include_text)
        write_text(Path(path), render_report(self, findings, metrics, study))
        return metrics
