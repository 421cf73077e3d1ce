import numpy as np
import pandas as pd
import pytest

from common_jax.data.cohorts.copies import copy_groups
from common_jax.data.cohorts.sources import read_cohort
from tests.repeated_notes import EDITS, repeated_notes


@pytest.mark.parametrize("each", [4, 15])
@pytest.mark.parametrize("edit", EDITS)
def test_a_patients_notes_are_found_however_they_were_copied(edit, each):
    notes = repeated_notes(600 // each, edit, each)
    groups = pd.Series(copy_groups(notes[["note"]]))
    assert groups.groupby(notes["patient"]).nunique().max() == 1
    assert groups.nunique() > 0.8 * notes["patient"].nunique()


def test_visits_that_share_most_of_their_numbers_are_one_patients():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(200), 4)
    cells = np.c_[random.normal(50, 15, (200, 6))[patients], random.normal(size=(800, 2))]
    groups = pd.Series(copy_groups(pd.DataFrame(cells.round(1)).astype(str)))
    assert groups.groupby(patients).nunique().max() == 1


@pytest.mark.parametrize("size", [0, 1, 15, 60, 2000])
def test_records_that_match_by_chance_or_by_a_common_answer_stay_apart(size):
    random = np.random.default_rng(0)
    answers = ["Chest pain at rest, pale and sweating.", "Twisted an ankle on the stairs.", ""]
    cells = {"age": random.integers(18, 95, size), "sex": random.choice(["F", "M"], size)}
    texts = pd.DataFrame(cells | {"complaint": random.choice(answers, size)}).astype(str)
    assert copy_groups(texts).tolist() == list(range(size))


def test_a_table_without_patients_keeps_copies_in_one_split_in_any_order(tmp_path):
    notes, splits = repeated_notes(150).rename_axis("id"), []
    for table in (notes, notes[::-1]):
        table[["note", "label"]].to_csv(tmp_path / "notes.csv")
        cohort = read_cohort("table", tmp_path / "notes.csv", label="label", id="id")
        splits.append(pd.Series(cohort.split, cohort.ids.astype(int)).sort_index())
        assert cohort.leaks == ()
    assert splits[0].groupby(notes["patient"]).nunique().max() == 1
    assert (splits[0] == splits[1]).mean() > 0.95


def test_a_given_split_is_kept_and_its_copies_are_a_leak(tmp_path):
    notes = repeated_notes(150).assign(split=np.resize(["train"] * 3 + ["val", "test"], 600))
    notes.to_csv(tmp_path / "notes.csv", index=False)
    roles = dict(label="label", split="split", exclude="patient")
    cohort = read_cohort("table", tmp_path / "notes.csv", **roles)
    assert cohort.split.tolist() == notes["split"].replace("val", "validation").tolist()
    assert ["near copies" in leak for leak in cohort.leaks] == [True, True]
