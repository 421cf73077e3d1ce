"""Competing risks on public cohorts, out of fold. With -rP it prints the docs' figures."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sksurv.datasets import load_flchain
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from calm_jax import CalmSurvival

pytestmark = pytest.mark.slow

TIMES = [365, 1826, 3652]


def rotterdam(folder):
    table = pd.read_csv(folder / "competing-risks/rotterdam.csv")
    inputs = ["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon", "chemo"]
    return table[inputs], table["event"].to_numpy(), table["time"].to_numpy()


def pbc(folder):
    table = pd.read_csv(folder / "competing-risks/pbc.csv")
    return table.iloc[:, 3:], table["status"].to_numpy(), table["time"].to_numpy(float)


def flchain(_):
    """Deaths of circulatory disease, of cancer, and of anything else."""
    X, y = load_flchain()
    cause = X.pop("chapter").astype(object).map({"Circulatory": 1, "Neoplasms": 2}).fillna(3)
    X = X.drop(columns=["sample.yr", "flc.grp"]).astype({"sex": str, "mgus": str})
    return X, (cause.to_numpy(int) * y["death"]), y["futime"]


def cox_on_splines(X, happened, time):
    """Each number has a line and a spline, and cross-validation chooses the penalty."""
    numbers = X.select_dtypes("number").columns
    smooth = [name for name in numbers if X[name].nunique() > 12]
    features = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            numbers,
        ),
        (
            make_pipeline(SimpleImputer(strategy="median"), SplineTransformer(knots="quantile")),
            smooth,
        ),
        (OneHotEncoder(sparse_output=False), X.columns.difference(numbers)),
    )
    cox = make_pipeline(features, CoxPHSurvivalAnalysis(ties="efron"))
    grid = {"coxphsurvivalanalysis__alpha": [1, 3, 10, 30, 100, 300]}
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(X, happened))
    return GridSearchCV(cox, grid, cv=folds).fit(X, Surv.from_arrays(happened, time))


@pytest.mark.parametrize(("cohort", "repeats"), [(rotterdam, 2), (pbc, 6), (flchain, 1)])
def test_incidence_is_aalen_johansens_and_ranks_match_cox_on_splines(cohort, repeats, real_data):
    X, event, time = cohort(real_data)
    causes, risks, scores = range(1, event.max() + 1), [], []
    for seed in range(repeats):
        for known, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, event):
            model = CalmSurvival(verbose=False).fit(X.iloc[known], (event[known], time[known]))
            risks.append(model.predict_incidence(X.iloc[held], TIMES))
            for cause, ours in zip(causes, model.predict(X.iloc[held]).T, strict=True):
                rival = cox_on_splines(X.iloc[known], event[known] == cause, time[known])
                both = ours, rival.predict(X.iloc[held])
                y = event[held] == cause, time[held]
                scores.append([cause, *(concordance_index_censored(*y, z)[0] for z in both)])
    times, observed = cumulative_incidence_competing_risks(event, time)
    gaps = (
        np.concatenate(risks).mean(axis=0)
        - observed[1:, np.searchsorted(times, TIMES, "right") - 1]
    )
    means = pd.DataFrame(scores, columns=["cause", "ours", "cox"]).groupby("cause").mean()
    print(means.assign(largest_gap=np.abs(gaps).max(axis=1)).round(4))
    assert np.abs(gaps).max() < 0.02
    assert (means["ours"] > means["cox"] - 0.005).all()
