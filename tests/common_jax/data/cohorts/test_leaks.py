import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.leaks import give_aways, repeats
from tests.repeated_notes import repeated_notes

ROWS = np.arange(200)
LABELS = ROWS % 4 == 0
SPLIT = np.repeat(["train", "validation", "test"], [140, 20, 40])
RANDOM = np.random.default_rng(0)
DAYS = RANDOM.exponential(300, 200).round()
SURVIVAL = np.c_[RANDOM.random(200) < 0.6, DAYS]


def warnings(column, labels=LABELS, outcome="classes", name="x", groups=ROWS):
    texts = pd.DataFrame({name: [str(cell) for cell in column]})
    return give_aways(texts, labels, groups, outcome)


@pytest.mark.parametrize(
    ("cell", "how"),
    [
        (
            lambda n: ["hospice", "morgue"][int(n % 8 == 0)] if LABELS[n] else f"ward{n % 3}",
            "value",
        ),
        (lambda n: f"day{n}" if LABELS[n] else "", "filled"),
        (lambda n: str(n if LABELS[n] else 1000 + n), "threshold"),
        (lambda n: f"bed{n} {'Expired' if LABELS[n] else 'x' * n}", "the word 'expired'"),
    ],
)
def test_a_column_that_tells_the_label_is_named_with_counts(cell, how):
    [warning] = warnings(map(cell, ROWS))
    assert "'x' gives the label away" in warning
    assert how in warning
    assert "200 of 200" in warning


def test_one_class_of_several_can_be_given_away():
    labels = ROWS % 3
    assert len(warnings(["a" if label else "b" for label in labels], labels)) == 1


def test_a_useful_or_a_constant_column_is_no_leak():
    scores = RANDOM.normal(2 * LABELS).round(1)
    assert warnings(scores) == warnings([""] * 200) == warnings(["a"] * 200) == []


def test_a_patients_repeated_value_gives_nothing_away():
    patients = ROWS // 4
    weights, labels = RANDOM.normal(70, 15, 50).round(2)[patients], patients % 2
    assert len(warnings(weights, labels)) == 1
    assert warnings(weights, labels, groups=patients) == []


@pytest.mark.parametrize(
    "copy",
    [
        DAYS,
        (DAYS / 30.4).round(1),
        DAYS + RANDOM.integers(10, size=200),
        [f"{x} days" for x in DAYS],
    ],
)
def test_a_copy_of_a_time_or_of_a_quantity_is_named(copy):
    assert "'x' gives the time away" in warnings(copy, SURVIVAL, "survival")[0]
    assert "'x' gives the label away" in warnings(copy, DAYS, "regression")[0]


def test_the_time_to_another_event_is_named():
    relapse = np.minimum(DAYS, np.random.default_rng(1).exponential(900, 200))
    assert warnings(relapse, SURVIVAL, "survival") == []
    assert "gives the time away" in warnings(relapse, SURVIVAL, "survival", name="rfs_days")[0]


def test_a_strong_predictor_or_a_date_of_entry_gives_no_time_away():
    assert warnings(np.log1p(DAYS) + RANDOM.normal(0, 0.6, 200), DAYS, "regression") == []
    entry, events = RANDOM.integers(1000, 3000, 2000), np.arange(2000) < 14
    times = np.where(events, RANDOM.integers(1000, size=2000), 4000 - entry)
    assert warnings(entry, np.c_[events, times], "survival", groups=np.arange(2000)) == []


@pytest.mark.parametrize("name", ["time", "futime", "Follow-up days", "OS_months", "rtime"])
def test_follow_up_among_a_classifiers_inputs_is_named(name):
    died = RANDOM.random(200) < np.exp(-DAYS / 300)
    assert "data.time" in warnings(DAYS, died, name=name)[0]


def test_days_that_no_event_cuts_short_are_no_follow_up():
    assert warnings(DAYS, name="days") == warnings(DAYS + 200 * LABELS, name="days") == []


def test_copies_in_another_split_are_counted_unless_they_are_a_few_of_the_commonest_class():
    notes, strata = repeated_notes(200, each=1)[["note"]], LABELS.astype(int)
    assert repeats(notes, ROWS, SPLIT, strata) == []
    notes.loc[197:, "note"] = notes.note[3], notes.note[150].upper(), notes.note[5] + " seen again"
    assert repeats(notes, ROWS, SPLIT, strata) == []
    notes.loc[196, "note"] = notes.note[0]
    [copied] = repeats(notes, ROWS, SPLIT, strata)
    assert "4 of 40 test records are copies" in copied
    assert "1 of 20 validation records belong" in repeats(notes, ROWS % 159, SPLIT, strata)[0]


def test_a_table_whose_rows_match_by_chance_has_no_copies():
    texts = pd.DataFrame(RANDOM.integers([18, 0], [60, 2], (200, 2))).astype(str)
    assert texts.duplicated().sum() > 100
    assert repeats(texts, ROWS, SPLIT, LABELS.astype(int)) == []
