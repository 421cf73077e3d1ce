import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.leaks import leak_warnings

ROWS = range(200)
LABELS = np.arange(200) % 4 == 0
SPLIT = np.repeat(["train", "validation", "test"], [140, 20, 40])


def warnings(column, labels=LABELS):
    texts = pd.DataFrame({"note": [f"visit {n}" for n in ROWS], "x": list(column)})
    return leak_warnings(texts, labels, SPLIT)


@pytest.mark.parametrize(
    ("cell", "how"),
    [
        (lambda n: ["hospice", "morgue"][n % 8 == 0] if LABELS[n] else f"ward{n % 3}", "value"),
        (lambda n: f"day{n}" if LABELS[n] else "", "filled"),
        (lambda n: str(n if LABELS[n] else 1000 + n), "threshold"),
        (lambda n: f"bed{n} {'Expired' if LABELS[n] else 'x' * n}", "the word 'expired'"),
    ],
)
def test_a_column_that_tells_the_label_is_named_with_counts(cell, how):
    [warning] = warnings(map(cell, ROWS))
    assert "'x' gives the label away" in warning
    assert how in warning
    assert "160 of 160" in warning


def test_one_class_of_several_can_be_given_away():
    labels = np.arange(200) % 3
    assert len(warnings(["a" if label else "b" for label in labels], labels)) == 1


def test_a_useful_or_a_constant_column_is_no_leak():
    scores = np.random.default_rng(0).normal(2 * LABELS).round(1)
    assert warnings(scores.astype(str)) == warnings([""] * 200) == warnings(["a"] * 200) == []


def test_copies_in_another_split_are_counted():
    notes = [f"Visit {n} " + "word " * 50 for n in ROWS]
    notes[1], notes[197], notes[198], notes[199] = notes[0], notes[3], notes[150].upper(), notes[5]
    texts = pd.DataFrame({"note": notes, "age": ["70"] * 199 + ["71"]})
    whole, partly = leak_warnings(texts, LABELS, SPLIT)
    assert "2 of 40 test records have the same text" in whole
    assert "1 of 40 test records share a component" in partly
