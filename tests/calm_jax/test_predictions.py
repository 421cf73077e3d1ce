import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calm_jax.outcomes import outcome_of
from calm_jax.predictions import prediction_table


def test_two_classes_have_one_logit_and_rows_go_by_position():
    values, outcome = np.array([[[1], [0]], [[1], [np.log(3)]]]), outcome_of(["lived", "died"])
    ids = pd.Series(["007", "b"], index=[4, 9])
    table = prediction_table(outcome, ids, [0, 1], [-1.0], ["age", "history"], values)
    expected = {
        "id": ["007", "b"],
        "label": [0, 1],
        "probability": [0.5, 0.75],
        "logit": [0, np.log(3)],
        "intercept": [-1.0, -1.0],
        "contribution:age": [1.0, 1.0],
        "contribution:history": [0, np.log(3)],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected))


@given(st.integers(0, 999), st.integers(3, 5), st.integers(1, 4))
def test_each_class_has_columns_that_add_up_to_its_logit(seed, num_classes, components):
    random = np.random.default_rng(seed)
    classes = list("vwxyz"[:num_classes])
    terms = random.normal(size=(2, components, num_classes))
    intercept = random.normal(size=num_classes)
    logits = terms.sum(axis=1) + intercept
    table = prediction_table(
        outcome_of(classes), [1, 2], [2, 0], intercept, range(components), terms
    )
    assert table["label"].tolist() == ["x", "v"]
    for index, name in enumerate(classes):
        parts = [f"intercept:{name}", *(f"contribution:{m}:{name}" for m in range(components))]
        np.testing.assert_allclose(table[parts].sum(axis=1), table[f"logit:{name}"])
        expected = np.exp(logits[:, index]) / np.exp(logits).sum(axis=1)
        np.testing.assert_allclose(table[f"probability:{name}"], expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("logits", "expected"), [([-1e4, 1e4], [0, 1]), ([], [])])
def test_unlabelled_records_have_no_label_column_however_extreme_or_few(logits, expected):
    values = np.reshape(logits, (-1, 1, 1))
    table = prediction_table(outcome_of([0, 1]), range(len(logits)), None, [0.0], ["note"], values)
    assert "label" not in table
    assert table["probability"].tolist() == expected
