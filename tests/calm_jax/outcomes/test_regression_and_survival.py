"""The losses and metrics of quantities and of censored times, against other libraries."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import Ridge
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from calm_jax.evaluation.summary import Judge
from calm_jax.frozen.solver import penalised_logits
from calm_jax.outcomes import Regression, Survival, outcome_of
from calm_jax.outcomes.metrics import Predictions


def censored(seed, count=120):
    """With ties among times and among risks, and whole weights."""
    random = np.random.default_rng(seed)
    x = random.integers(-1, 2, (count, 2)) * 1.0
    times = np.ceil(4 * random.exponential(np.exp(-x @ [0.8, -0.4])))
    labels = np.c_[random.random(count) < 0.7, times]
    return x, labels, random.integers(1, 4, count)


def metrics_of(outcome, labels, logits, weights):
    judge = Judge(labels, np.arange(len(labels)), 0, weights, outcome)
    return judge.metrics(Predictions(outcome.probabilities(logits)))


def repeated(labels, weights):
    return Surv.from_arrays(*(np.repeat(labels, weights, axis=0).T))


@pytest.mark.parametrize("seed", range(3))
def test_survival_metrics_are_scikit_survivals_on_the_repeated_records(seed):
    x, labels, weights = censored(seed)
    labels[:, 1] += 0.25 * (1 - labels[:, 0])  # Its Brier score is wrong where censoring is tied.
    logits, y = x[:, :1] * 0.7 + 0.1 * x[:, 1:], repeated(labels, weights)
    outcome = Survival(times=[2, 4.5]).with_baseline(
        labels, logits, 1.0 * weights, np.arange(len(x))
    )
    found, risks = (
        metrics_of(outcome, labels, logits, 1.0 * weights),
        np.repeat(logits, weights, 0),
    )
    assert found["concordance"] == pytest.approx(
        concordance_index_censored(y["event"], y["time"], risks[:, 0])[0]
    )
    _, briers = brier_score(y, y, outcome.survival(risks, outcome.times), outcome.times)
    assert [found["brier_at_2"], found["brier_at_4.5"]] == pytest.approx(briers)
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    assert found["observed_rate_at_4.5"] == pytest.approx(1 - survival[times <= 4.5][-1])


def test_regression_metrics_and_the_ridge_fit_are_scikit_learns():
    x, labels, weights = censored(2)
    y, weights = 1e6 + labels[:, 1], 0.5 * weights
    predicted = Ridge(alpha=1).fit(x, y, weights).predict(x)
    np.testing.assert_allclose(
        penalised_logits(Regression(), sparse.csr_matrix(x), y, weights)[:, 0],
        predicted,
        atol=5e-3,
        rtol=0,
    )
    found = metrics_of(Regression(), y, predicted[:, None], weights)
    for key, name in dict(
        r2="r2_score", rmse="root_mean_squared_error", mae="mean_absolute_error"
    ).items():
        assert found[key] == pytest.approx(
            getattr(sklearn_metrics, name)(y, predicted, sample_weight=weights)
        )


def test_weighted_metrics_of_classes_are_scikit_learns():
    x, labels, weights = censored(3)
    y, weights, outcome = labels[:, 0].astype(int), weights / 50, outcome_of([0, 1])
    risks = outcome.risks(x[:, 0] + x[:, 1])
    found = metrics_of(outcome, y, (x[:, 0] + x[:, 1])[:, None], weights)
    for key, name in dict(
        auc_pr="average_precision_score", auc_roc="roc_auc_score", brier="brier_score_loss"
    ).items():
        assert found[key] == pytest.approx(
            getattr(sklearn_metrics, name)(y, risks, sample_weight=weights)
        )
    judge, model = (
        Judge(y, np.arange(len(y)), 0, weights, outcome),
        Predictions(np.c_[1 - risks, risks]),
    )
    [row] = outcome.reporting.further_metrics(judge, model, [0.6])["thresholds"]
    precision, recall, *_ = sklearn_metrics.precision_recall_fscore_support(
        y, risks >= 0.6, sample_weight=weights
    )
    shares = pd.Series(row["metrics"])[["npv", "ppv", "specificity", "sensitivity"]]
    assert shares.tolist() == pytest.approx([*precision, *recall])
