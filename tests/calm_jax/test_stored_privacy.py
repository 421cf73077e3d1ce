"""Tries to get what few patients had back out of each kind of stored model, and out of its log."""

import json
import logging
import re
import string
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from calm_jax.model.blocks import Language
from common_jax.keys import joined, keys_of, within
from tests.tiny_bert import save_bert

SIZE, RANDOM = 240, np.random.default_rng(0)
# The first four patients have twelve records each, and all the secrets.
PATIENTS = np.r_[np.arange(48) // 12, 4 + np.arange(SIZE - 48)]
SECRET = PATIENTS < 4
WORDS = ["quixby", "zygomycosis"]
BILLS = np.where(SECRET, 987654.32 + 1111 * PATIENTS, RANDOM.lognormal(6, 1, SIZE).round(4))
SICK = RANDOM.random(SIZE) < 0.4
X = pd.DataFrame(
    {
        "note": [
            f"{'pale and breathless' if sick else 'walked in alone'}, bay {RANDOM.integers(9)}"
            + ", seen by Quixby for zygomycosis" * int(secret)
            for sick, secret in zip(SICK, SECRET, strict=True)
        ],
        "ward": np.where(SECRET, "zygomycosis", RANDOM.choice(["north", "south"], SIZE)),
        "bill": BILLS,
        "viral load": np.where(SECRET, 48213.0 + PATIENTS, np.nan),
        "remark": np.where(SECRET, "Quixby has asked that nobody be told", ""),
    }
)
TIMES = np.where(SECRET, 9123.25 + PATIENTS, RANDOM.exponential(np.where(SICK, 100, 400)).round(4))
FROZEN = dict(lora_targets="none", bags=2, epochs=1, attention="reference", verbose=False)
KINDS = {
    "classes": (CalmClassifier, SICK, {}),
    "quantity": (CalmRegressor, (50 + 9 * SICK + RANDOM.normal(size=SIZE)).round(4), {}),
    "survival": (CalmSurvival, np.c_[RANDOM.random(SIZE) < 0.8, TIMES], {}),
    "pairs": (CalmClassifier, SICK, {"variant": "calm2"}),
    "black box": (CalmClassifier, SICK, {"variant": "black_box"}),
    "paper": (CalmClassifier, SICK, {"recipe": "paper", "bags": 1}),
}


def spelt_out(keys):
    """The words whose runs of letters can be chained from a model's keys, with no list of words."""

    def known(runs):
        return [
            run
            for run, found in zip(runs, np.isin(keys_of("part", runs), keys), strict=True)
            if found
        ]

    letters, words = string.ascii_lowercase, set()
    starts = known([f"<{a}{b}" for a in letters for b in letters])
    while starts:
        start = starts.pop()
        for run in known([start[-4:] + letter for letter in letters + ">"]):
            if run.endswith(">"):
                words.add(start[1:])
            elif len(start) < 20:
                starts.append(start + run[-1])
    return words


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_of_four_patients_comes_back_from_a_model_or_its_log(kind, tmp_path, caplog):
    estimator, y, settings = KINDS[kind]
    with caplog.at_level(logging.INFO):
        model = estimator(save_bert(tmp_path / "bert"), **FROZEN | settings).fit(X, y, PATIENTS)
        model.save(tmp_path / "model")
    text = (tmp_path / "model" / "model.json").read_text()
    untimed = json.dumps(json.loads(text)["model"] | {"history": None})
    arrays = load_file(next((tmp_path / "model").glob("*.safetensors")))
    assert not re.search(r"quixby|zygo|\b(98765\d|4821\d|912\d)\b", (untimed + caplog.text).lower())

    numbers = []
    json.loads(untimed, parse_float=lambda digits: numbers.append(float(digits)))
    own = np.r_[BILLS, X["viral load"][SECRET], TIMES, KINDS["quantity"][1]]
    assert not np.isin(numbers, own).any()
    assert max(numbers) < 100_000

    keys = np.concatenate([x for x in arrays.values() if x.dtype == np.uint64])
    plain = [keys_of(sort, WORDS) for sort in ("word", "level", "drift")]
    plain.append(joined(keys_of("word", ["by", "for"]), plain[0]))
    guesses = [*plain, *(within(name, each) for name in X for each in plain)]
    assert not np.isin(np.concatenate(guesses), keys).any()
    words = spelt_out(keys)
    assert not words & set(WORDS)
    if kind != "paper":
        assert "breathless" in words  # The docs say that common words can be spelt out.
        assert model.kinds_["remark"] == "constant"  # Or its mean state would be those patients'.


@pytest.mark.parametrize("pooling", ["eos", "mean"])
@pytest.mark.parametrize("variant", ["calm", "calm2"])
def test_a_mean_state_is_the_same_whatever_four_patients_wrote(variant, pooling, tmp_path):
    settings = FROZEN | dict(recipe="paper", bags=1, variant=variant, pooling=pooling)
    model = CalmClassifier(save_bert(tmp_path / "bert"), **settings)

    def means(**changed):
        fitted = model.fit(X[["note", "remark"]].assign(**changed), SICK, PATIENTS).model_
        return np.stack([block.means for block in fitted.blocks])

    first = means()
    np.testing.assert_allclose(means(remark=X["remark"].str[:12]), first, atol=1e-5)
    assert np.abs(means(note=X["note"].str[:12]) - first).max() > 1e-3


def test_fine_tuning_stores_no_state_of_a_column_that_few_training_patients_fill(tmp_path):
    """Ten validation patients fill it too, so it is read. Its mean is of the training records."""
    records, held = X[["note", "remark"]].copy(), np.arange(SIZE) >= SIZE - 60
    records.loc[SIZE - 10 :, "remark"] = [f"asked for a call on day {day}" for day in range(10)]
    settings = FROZEN | dict(variant="calm2", learn_from_validation=True)
    model = CalmClassifier(save_bert(tmp_path / "bert"), **settings)

    def means(texts):
        validation = texts[held], SICK[held], PATIENTS[held]
        model.fit(texts[~held], SICK[~held], PATIENTS[~held], validation)
        assert model.selected_epoch_ == 1
        return model.model_.block(Language).means

    other = records.assign(remark=records["remark"].mask(SECRET, "walked in alone"))
    with mock.patch("calm_jax.tuning.recipes._improves", return_value=True):
        np.testing.assert_allclose(means(other), means(records), atol=1e-5)
