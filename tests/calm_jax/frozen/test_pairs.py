"""The pairs that the default fit finds, against a simulation's truth."""

import functools
import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from calm_jax.frozen.pairs import Side, Table
from calm_jax.inputs import Labelled
from calm_jax.model.blocks import Surfaces
from common_jax.errors import InputError

PLAIN = {"channels": ("numbers", "words"), "verbose": False}
FINDINGS = ["sepsis", "shock", "cough", "rash", "sprain", "headache"]


def ward(records, seed=0):
    """Ten columns, two of them correlated, and the additive part of their logit."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(records, 6)).round(2)
    x[:, 1] = (0.6 * x[:, 0] + 0.8 * x[:, 1]).round(2)
    table = pd.DataFrame(x, columns=[f"lab{n}" for n in range(6)]).assign(
        age=random.integers(20, 90, records),
        drug=random.choice(["given", "withheld"], records),
        unit=random.choice(list("ABCD"), records),
        note=[
            f"seen on day {day} with {finding} today"
            for day, finding in zip(
                random.integers(99, size=records), random.choice(FINDINGS, records), strict=True
            )
        ],
    )
    logit = 0.6 * x[:, 0] + 0.5 * np.abs(x[:, 1]) + 0.4 * (table.unit == "A") + 1.2 * grave(table)
    return table, logit.to_numpy() - 1.2


def grave(table):
    return table.note.str.contains("sepsis|shock")


def treated(table):
    return np.where(table.drug == "given", 1.0, -1.0)


PLANTED = {
    "age & drug": lambda t: treated(t) * (t.age - 54.5) / 20,
    "lab2 & lab3": lambda t: np.sign(t.lab2) * np.sign(t.lab3),
    "drug & unit": lambda t: treated(t) * np.where(t.unit.isin(["A", "B"]), 0.8, -0.8),
    "age & note": lambda t: 1.5 * (grave(t) - 1 / 3) * (t.age - 54.5) / 20,
}


def drawn(logits, seed=0):
    return (np.random.default_rng([seed, 1]).random(len(logits)) < expit(logits)).astype(int)


def cohort(pair, records, seed=0):
    table, logits = ward(records, seed)
    logits = logits + np.asarray(PLANTED[pair](table))
    return table, drawn(logits, seed), logits


@functools.cache
def fitted(pair):
    return CalmClassifier(**PLAIN).fit(*cohort(pair, 3000)[:2])


def found(model):
    return [name for name, parts in model.terms_.items() if len(parts) == 2]


@pytest.mark.parametrize("pair", PLANTED)
def test_a_planted_pair_is_the_only_one_found_and_its_term_is_the_truth(pair):
    model, (table, labels, logits) = fitted(pair), cohort(pair, 6000, seed=1)
    assert found(model) == [pair]
    terms, truth = model.contributions(table), PLANTED[pair](table)
    assert np.corrcoef(terms[pair], truth)[0, 1] > 0.85
    risks = model.predict_proba(table)[:, 1]
    assert risks == pytest.approx(expit(terms.sum(axis=1) + model.intercept_))
    assert risks.mean() == pytest.approx(expit(logits).mean(), abs=0.025)
    assert roc_auc_score(labels, risks) > roc_auc_score(labels, logits) - 0.035


@pytest.mark.parametrize("pair", PLANTED)
def test_a_pairs_interval_covers_its_true_strength_and_is_not_a_point(pair):
    table = cohort(pair, 3000, seed=1)[0]
    row = fitted(pair).explain(table).pairs().table.loc[pair]
    assert 0 < row.low < np.abs(PLANTED[pair](table)).mean() * 0.97
    assert row.high > np.abs(PLANTED[pair](table)).mean() * 0.85
    assert row.high - row.low > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("pair", PLANTED)
def test_a_planted_pair_is_learnt_as_well_as_an_ebm_learns_it(pair):
    """The EBM cannot read the note, so it is told what the note says."""
    from interpret.glassbox import ExplainableBoostingClassifier

    (training, labels, _), (table, truth, logits) = cohort(pair, 3000), cohort(pair, 20_000, 1)
    ebm = ExplainableBoostingClassifier(n_jobs=1).fit(training.assign(note=grave(training)), labels)
    ours = roc_auc_score(truth, fitted(pair).decision_function(table))
    theirs = roc_auc_score(truth, ebm.decision_function(table.assign(note=grave(table))))
    print(f"{pair}: ours {ours:.3f}, EBM {theirs:.3f}, truth {roc_auc_score(truth, logits):.3f}")
    assert ours > theirs - 0.01


def test_a_pair_holds_no_main_effect():
    table = cohort("drug & unit", 3000)[0]
    term = fitted("drug & unit").contributions(table)["drug & unit"]
    for name in ("drug", "unit"):
        assert term.groupby(table[name]).mean().abs().max() < 1e-5


def test_the_heatmap_shows_the_planted_pattern():
    table = cohort("age & drug", 500, seed=1)[0]
    cells = fitted("age & drug").explain(table).pair("age", "drug").table
    truth = np.outer(
        (cells.index.astype(float) - 54.5) / 20, np.where(cells.columns == "given", 1, -1)
    )
    assert cells.to_numpy() == pytest.approx(truth, abs=0.4)


@pytest.mark.parametrize("pair", ["age & note", "drug & unit"])
def test_a_stored_model_keeps_its_pairs_and_scores_a_record_as_in_a_batch(pair, tmp_path):
    model, table = fitted(pair), cohort(pair, 40, seed=2)[0].astype(object)
    table.loc[0, ["age", "unit"]], table.loc[1, ["note", "unit"]] = [None, "new"], ["", None]
    model.save(tmp_path)
    loaded, expected = CalmClassifier.load(tmp_path), model.contributions(table)
    pd.testing.assert_frame_equal(loaded.contributions(table), expected)
    pd.testing.assert_frame_equal(loaded.contributions(table[:1]), expected[:1])
    assert list(loaded.raw_scores(table)) == list(expected)
    spans = loaded.spans(table).query("component == 'note'").groupby("record").contribution.sum()
    assert spans.to_numpy() == pytest.approx(expected["note"].to_numpy())
    loaded.drop_component(pair.partition(" & ")[2])
    assert not loaded.contributions(table)[pair].any()


def test_a_texts_pair_does_not_depend_on_the_outcomes_unit():
    table, logits = ward(1500)
    y = logits + PLANTED["age & note"](table) + np.random.default_rng(1).normal(size=1500)
    small, large = (CalmRegressor(**PLAIN).fit(table, unit * y) for unit in (1, 1000))
    assert found(small) == found(large) == ["age & note"]
    terms = [model.contributions(table)["age & note"].to_numpy() for model in (small, large)]
    assert terms[1] / 1000 == pytest.approx(terms[0], abs=0.05)


def test_survival_and_several_classes_find_a_pair_too():
    table, labels, logits = cohort("age & drug", 1500)
    random = np.random.default_rng(2)
    times = random.exponential(np.exp(-logits))
    survival = CalmSurvival(**PLAIN).fit(table, (times < 3, np.minimum(times, 3)))
    classes = np.where(labels, "ill", random.choice(["home", "clinic"], len(labels)))
    assert found(survival) == found(CalmClassifier(**PLAIN).fit(table, classes)) == ["age & drug"]


@pytest.mark.parametrize("seeds", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_additive_data_give_no_pair(seeds):
    with_pairs = 0
    for seed in range(seeds):
        table, logits = ward(2000, seed)
        with_pairs += bool(
            found(CalmClassifier(**PLAIN, seed=seed).fit(table, drawn(logits, seed)))
        )
    print(f"{with_pairs} of {seeds} seeds kept a pair")
    assert with_pairs <= seeds // 20


def test_a_user_can_turn_pairs_off_or_name_them(caplog):
    table, labels, _ = cohort("age & drug", 1000)
    table = table[["lab0", "age", "drug", "unit"]]

    def pairs(**settings):
        return found(CalmClassifier(**PLAIN, **settings).fit(table, labels))

    assert pairs() == ["age & drug"]
    assert pairs(pairs="none") == pairs(monotone="age=increasing") == []
    with caplog.at_level(logging.WARNING):
        named = pairs(pairs="unit & lab0, age & unit", monotone="age=increasing")
    assert named == ["lab0 & unit"]
    assert "['age & unit'] add nothing" in caplog.text
    with pytest.raises(InputError, match="not two of the components"):
        pairs(pairs="age & weight")


def test_a_pairs_knots_and_levels_rest_on_several_patients():
    table, labels, _ = cohort("drug & unit", 600)
    table.loc[:3, "unit"], table.loc[0, "lab0"] = "prison ward", 987.65
    model = CalmClassifier(**PLAIN, pairs="lab0 & unit").fit(table[["lab0", "unit"]], labels)
    surfaces = model.model_.block(Surfaces)
    axes = dict(zip(surfaces.pairs[0], surfaces.axes[0], strict=True))
    assert len(axes["unit"]["levels"]) == 4
    assert max(axes["lab0"]["knots"]) < np.sort(table.lab0)[-4]


@pytest.mark.parametrize(("patients", "has_weight"), [(4, False), (5, True)])
def test_two_levels_get_a_weight_together_only_if_five_patients_have_both(patients, has_weight):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"unit": random.choice(list("ABC"), 900)})
    table["drug"] = random.choice(list("xyz"), 900)
    table = table.query("unit != 'A' or drug != 'x'")
    groups = np.r_[np.arange(len(table)), 1000 + np.arange(patients).repeat(25)]
    table = pd.concat([table, pd.DataFrame({"unit": ["A"] * 25 * patients, "drug": "x"})])
    model = CalmClassifier(**PLAIN, pairs="none").fit(table, groups % 2, groups).model_
    records = Labelled(table, groups % 2, groups)
    read = model.read(table, model.states(table, None))
    sides = [Side.of(name, "category", read, records) for name in table]
    assert sum(Table.of(*sides, records.counts, pd.factorize(groups)[0]).sizes) == 8 + has_weight
