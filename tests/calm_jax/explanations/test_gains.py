"""Gains, against models that were really refitted and against the truth of simulations."""

import functools
import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from calm_jax import CalmClassifier, CalmRegressor, CalmSurvival
from common_jax.data.cohorts.sources import read_cohort
from common_jax.errors import InputError
from common_jax.reporting.figures import figure_bytes
from tests.browser import svg_text
from tests.lookup_model import LookupModel, outcomes, ward

TEXT = "(all free text)"
NO_BACKBONE = {"channels": ("numbers", "words"), "check_leaks": False}
KINDS = {
    "two classes": CalmClassifier,
    "three classes": CalmClassifier,
    "regression": CalmRegressor,
    "survival": CalmSurvival,
}
VARIANCE = 0.7**2 + 0.9**2 + 0.7**2 * 1.25 + 0.8**2 * 2 / 3 + 1.3**2 * 0.21 + 1.5**2


def simulated(kind, records, seed):
    """`proxy` correlates with `marker`. `copy` restates `grade`, and `note` `stage` and more."""
    random = np.random.default_rng(seed)
    age, marker, error, noise = random.normal(size=(4, records))
    stage, grade = random.integers(4, size=records), random.integers(3, size=records)
    confused = random.random(records) < 0.3

    def among_filler(*columns):
        filler = random.zipf(1.3, (records, 10)) % 300
        rows = zip(filler, *columns, strict=True)
        return [" ".join([*words, *(f"w{n}x" for n in own)]) for own, *words in rows]

    size = np.array(["tiny", "small", "large", "huge"])[stage]
    X = pd.DataFrame(
        {
            "age": (60 + 10 * age).round(),
            "marker": marker.round(2),
            "proxy": (0.8 * marker + 0.6 * error).round(2),
            "stage": np.array(["one", "two", "three", "four"])[stage],
            "grade": np.array(["low", "middle", "high"])[grade],
            "note": among_filler(size, np.where(confused, "confused", "alert")),
            "copy": among_filler(np.array(["well", "moderately", "poorly"])[grade]),
            "noise": noise.round(2),
            "chat": among_filler(),
        }
    )
    z = 0.7 * age + 0.9 * marker + 0.7 * (stage - 1.5) + 0.8 * (grade - 1) + 1.3 * confused
    event, end = random.exponential(np.exp(-0.7 * z)), random.exponential(2, records)
    return X, {
        "two classes": 1 * (z + random.logistic(size=records) > 1.5),
        "three classes": np.digitize(z + random.logistic(size=records), [-0.5, 1.5]),
        "regression": z + 1.5 * random.normal(size=records),
        "survival": np.c_[event < end, np.minimum(event, end)],
    }[kind]


def measure(model, X, y):
    """Not every estimator's `score` is its report's measure."""
    if not isinstance(model, CalmClassifier):
        return model.score(X, y)
    risks, truth = model.predict_proba(X), np.asarray(y)[:, None] == model.classes_
    first = 1 if len(model.classes_) == 2 else 0
    return average_precision_score(truth[:, first:], risks[:, first:])


def refitted_gain(model, train, test, gone):
    settings = model.get_params()
    settings["kinds"] = {x: kind for x, kind in (model.kinds or {}).items() if x not in gone}
    refit = type(model)(**settings).fit(train[0].drop(columns=gone), train[1])
    return measure(model, *test) - measure(refit, test[0].drop(columns=gone), test[1])


@functools.cache
def study(kind):
    train, test = simulated(kind, 2000, 0), simulated(kind, 3000, 1)
    model = KINDS[kind](bags=2, **NO_BACKBONE).fit(*train)
    return model, train, test, model.explain(*test).gains().table


@pytest.mark.parametrize("kind", KINDS)
def test_gains_are_close_to_what_refits_lose(kind):
    model, train, test, table = study(kind)
    for name, gone in {"marker": ["marker"], TEXT: ["note", "copy", "chat"]}.items():
        lost = refitted_gain(model, train, test, gone)
        assert table["gain"][name] == pytest.approx(lost, abs=0.006), name
    np.testing.assert_allclose(table["gain"] + table["without"], measure(model, *test))
    assert table.index[0] == TEXT
    assert table["gain"][1:].is_monotonic_decreasing


def test_gains_in_r2_are_the_shares_of_variance_that_no_other_component_explains():
    own = {"age": 0.7**2, "marker": (0.9 * 0.6) ** 2} | dict.fromkeys(["note", TEXT], 1.3**2 * 0.21)
    for name, row in study("regression")[3].iterrows():
        if name in own:  # A fitted term has errors of its own, so it gains a little less.
            assert row["gain"] == pytest.approx(own[name] / VARIANCE, rel=0.35), name
            assert row["low"] > 0, name
        else:
            assert abs(row["gain"]) < 0.004, name


def test_the_unit_of_a_quantity_changes_no_gain():
    _, (X, y), (new, truth), _ = study("regression")
    X, new = (each[["marker", "proxy", "stage"]][:400] for each in (X, new))
    tables = []
    for unit in (1, 1e-12):
        model = CalmRegressor(bags=2, **NO_BACKBONE).fit(X, unit * y[:400])
        tables.append(model.explain(new, unit * truth[:400]).gains().table)
    pd.testing.assert_frame_equal(*tables, atol=1e-3)
    assert TEXT not in tables[0].index


def test_a_dropped_component_adds_nothing_and_stands_in_for_no_other(tmp_path):
    model, _, test, before = study("regression")
    model.save(tmp_path)
    loaded = CalmRegressor.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.explain(*test).gains().table, before, atol=1e-5)
    loaded.drop_component("proxy")
    after = loaded.explain(*test).gains().table
    assert after.loc["proxy", ["gain", "low", "high"]].tolist() == [0, 0, 0]
    assert after["low"]["marker"] < 0.9**2 / VARIANCE < after["high"]["marker"]


def digits(records, seed, **highest):
    random = np.random.default_rng(seed)
    return pd.DataFrame({x: random.integers(n + 1, size=records) for x, n in highest.items()})


def test_intervals_cover_zero_for_noise_and_the_true_gain_of_a_signal():
    effects = {
        "signal": lambda x: (int(x) - 50) / 30,
        "other": lambda x: (int(x) - 50) / 30,
        "noise": lambda x: (int(x) - 50) / 500,
    }
    model = LookupModel(list(effects), effects=effects)
    truth = LookupModel(["signal", "other"], effects=effects)
    many = digits(100_000, 0, **dict.fromkeys(effects, 100))
    y = outcomes(truth, many, 1)
    without = average_precision_score(y, many["other"] / 30 + many["noise"] / 500)
    expected, covered = pd.Series({"signal": measure(model, many, y) - without, "noise": 0}), []
    for start in range(0, 40_000, 400):
        table = model.explain(many[start : start + 400], y[start : start + 400]).gains().table
        table = table.loc[expected.index]
        covered.append(expected.between(table["low"], table["high"]))
    assert (np.mean(covered, axis=0) >= 0.89).all()


def test_the_twin_of_a_category_adds_exactly_nothing():
    """AUC-PR would move if the stand-in parted the records that the model ties."""
    X = digits(600, 0, stage=3).assign(twin=lambda table: table["stage"])
    model = LookupModel(list(X), effects=dict.fromkeys(X, lambda x: 0.3 * int(x)))
    table = model.explain(X, outcomes(model, X)).gains().table
    np.testing.assert_allclose(table.loc[list(X), ["gain", "low", "high"]], 0, atol=1e-12)
    assert table["low"][TEXT] > 0.05


def test_a_pair_leaves_with_either_of_its_members():
    X = digits(1500, 0, a=1, b=1, c=50)
    effects = dict.fromkeys(["a", "b", "a & c", "b & c"], lambda *_: 0.0)
    effects |= {"c": lambda x: int(x) / 25, "a & b": lambda a, b: 1.5 if a == b else -1.5}
    model = LookupModel(list(X), variant="calm2", effects=effects)
    y = outcomes(model, X)
    table = model.explain(X, y).gains().table
    assert set(table.index) == {TEXT, *X}
    for name in "ab":
        assert table["without"][name] == pytest.approx(average_precision_score(y, X["c"]), abs=0.03)
        assert table["low"][name] > 0.1


def test_a_rare_word_of_a_long_note_stands_in_for_the_category_that_it_restates():
    X, random = digits(1000, 0, stage=9, age=50), np.random.default_rng(1)
    filler = (" ".join(f"w{n}x" for n in np.flatnonzero(random.random(400) < 0.4)) for _ in X.index)
    X["note"] = [f"{words} pT{stage}" for words, stage in zip(filler, X["stage"], strict=True)]
    effects = {"stage": lambda x: 2.0 * (x in "89"), "age": lambda x: int(x) / 50}
    model = LookupModel(list(X), effects=effects | {"note": lambda x: len(x) / 1e5})
    y = outcomes(model, X)
    assert abs(model.explain(X, y).gains().table["gain"]["stage"]) < 0.01
    silent = X.assign(note=X["note"].str[:-1])
    assert model.explain(silent, y).gains().table["gain"]["stage"] > 0.08


def test_a_patients_repeats_count_as_a_weight_and_do_not_narrow_the_intervals():
    X = digits(300, 0, a=3, b=4, c=5)
    model, counts = LookupModel(list(X)), 1 + np.arange(300) % 3
    y, rows = outcomes(model, X), np.repeat(np.arange(300), counts)
    weighted = model.explain(X, y, sample_weight=counts).gains().table
    grouped = model.explain(X.iloc[rows], y[rows], groups=rows).gains().table
    pd.testing.assert_frame_equal(weighted, grouped, atol=1e-4)
    apart = model.explain(X.iloc[rows], y[rows]).gains().table
    assert (apart.eval("high - low") < 0.85 * grouped.eval("high - low")).all()


def test_records_without_weight_are_left_out():
    X = ward()
    model = LookupModel(list(X))
    y = outcomes(model, X)
    weighted = model.explain(X, y, sample_weight=1.0 * (np.arange(120) < 80)).gains()
    pd.testing.assert_frame_equal(weighted.table, model.explain(X[:80], y[:80]).gains().table)


def test_one_patient_has_gains_without_intervals_and_names_stay_as_typed(tmp_path):
    X = ward().rename(columns={"age": TEXT, "note": "=$x$ <b>"})
    model = LookupModel(list(X))
    found = model.explain(X, outcomes(model, X), groups=np.zeros(120)).gains()
    assert set(found.table.index) == {f"({TEXT})", *X}
    assert found.table.isna().all().tolist() == [False, True, True, False]
    shown = svg_text(figure_bytes(found.figure(), "svg"))
    assert all(words in shown for words in ("=$x$ <b>", "Gain in AUC-PR", "level"))
    found.save(tmp_path / "gains.csv")
    assert "'=$x$ <b>," in (tmp_path / "gains.csv").read_text()


@pytest.mark.parametrize(
    ("variant", "y", "message"),
    [
        ("calm", None, r"explain\(X, y\)"),
        ("calm", [1] * 120, "no AUC-PR"),
        ("black_box", [0, 1] * 60, "black box"),
    ],
)
def test_gains_that_cannot_be_computed_are_refused(variant, y, message):
    with pytest.raises(InputError, match=message):
        LookupModel(list(ward()), variant=variant).explain(ward(), y).gains()


def open_data(name, folder):
    """Training and validation records."""
    if name == "psytar":
        table = pd.read_csv(folder / "reviews.csv.gz")
        inputs = ["side_effects", "comment", "drug", "disorder", "gender", "age", "dosage_duration"]
        parts = [table[table["split"] == split] for split in ("train", "validation")]
        return [(part[inputs], part["dissatisfied"]) for part in parts]
    cohort = read_cohort({"vaers2021": "vaers"}.get(name, name), folder)
    tenths = np.array([zlib.crc32(str(each).encode()) % 10 for each in cohort.ids])
    return [(cohort.texts[rows], cohort.labels[rows]) for rows in (tenths < 7, tenths == 7)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*KINDS, "ktas", "psytar", "vaers2021"])
def test_every_gain_is_close_to_a_refits(name, request):
    """With `-s`, it prints the errors that docs/explanations.md gives."""
    if name in KINDS:
        model, train, test, _ = study(name)
    else:
        train, test = open_data(name, request.getfixturevalue("real_data") / name)
        kinds = {x: "text" for x in train[0] if x == "dosage_duration"}
        model = CalmClassifier(kinds=kinds, **NO_BACKBONE).fit(*train)
    found, errors = model.explain(*test), {}
    scored, table = found.scored, found.gains().table
    for row, gone in ({x: [x] for x in train[0]} | {TEXT: scored.free_text}).items():
        zeroed = scored.outcome.score(scored.labels, scored.logits() - scored.total_of(gone))
        lost = refitted_gain(model, train, test, gone)
        errors[row] = {"gains": table["gain"][row] - lost}
        errors[row]["zeroing"] = measure(model, *test) - zeroed - lost
    summary = pd.DataFrame(errors).T.abs().agg(["mean", "max"])
    print(f"\n{name}\n{summary.round(3)}\nText: {table['gain'][TEXT]:.3f}, by a refit {lost:.3f}")
    assert summary["gains"]["mean"] < 0.015
    assert summary["gains"]["max"] < 0.03
