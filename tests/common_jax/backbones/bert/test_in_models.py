"""Each encoder family under both models, from `fit` through `save` to `load`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from calm_jax import CalmClassifier
from tests.tiny_checkpoint import toy_cohort
from tests.tiny_encoders import ENCODERS, save_encoder
from thcm_jax import ThcmPredictor

FORETOLD = {"Swollen ankles.": "4280", "Wheezing loudly.": "49390"}


def admissions(patients):
    """Only a note tells which code the next admission has."""
    random, rows = np.random.default_rng(0), []
    for patient in range(patients):
        codes = ["4019"]
        for day in range(1, 4):
            note = random.choice(list(FORETOLD))
            rows.append((patient, f"2020-01-{day:02}", codes, note))
            codes = ["4019", FORETOLD[note]]
    return pd.DataFrame(rows, columns=["patient_id", "time", "codes", "note"])


@pytest.mark.parametrize(
    ("family", "tuning"),
    [
        ("modernbert", dict(lora_targets="all", tuned_layers=2)),
        ("roberta", dict(lora_targets="query,value", num_layers=1)),
        ("xlm-roberta", dict(lora_targets="none", num_layers=1)),
        ("distilbert", dict(lora_targets="none", num_layers=1)),
    ],
)
def test_calm_learns_from_the_states_and_loads_as_it_was(family, tuning, tmp_path):
    table, labels, risks = toy_cohort(300)
    settings = dict(recipe="paper", epochs=3, learning_rate=3e-3, verbose=False)
    model = CalmClassifier(save_encoder(family, tmp_path / "base"), **settings, **tuning)
    predicted = model.fit(table, labels).predict_proba(table)
    assert roc_auc_score(risks > 0.3, predicted[:, 1]) > 0.9
    model.save(tmp_path / "model")
    loaded = CalmClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(table), predicted, atol=1e-5)


@pytest.mark.parametrize("family", ENCODERS)
def test_thcm_learns_from_the_vectors_and_loads_as_it_was(family, tmp_path):
    table = admissions(150)
    settings = dict(hidden_size=16, edge_rank=4, learning_rate=0.02, batch_size=32, epochs=6)
    backbone = save_encoder(family, tmp_path / "base")
    model = ThcmPredictor(backbone=backbone, cache_dir=False, verbose=False, **settings).fit(table)
    predicted = model.predict_proba(table)
    swollen = table.groupby("patient_id")["note"].last() == "Swollen ankles."
    assert roc_auc_score(swollen, predicted.filter(like="428").iloc[:, 0]) > 0.9
    model.save(tmp_path / "model")
    loaded = ThcmPredictor.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(table), predicted, atol=1e-6)
