import pytest
from hypothesis import given
from hypothesis import strategies as st

from calm_jax.explanations.wording import near_duplicates


@pytest.mark.parametrize(
    ("usual", "variant", "difference"),
    [
        ("Room air", "Room air (RA)", "abbreviation"),
        ("Hypertension, asthma", "hypertension (HTN), asthma", "abbreviation"),
        ("None", "NONE.", "case or punctuation"),
        ("follow up", "Follow-up", "case or punctuation"),
        ("5 mg", "5mg", "case or punctuation"),
        ("fièvre", "FIEVRE", "case or punctuation"),
        ("HTN, DM", "DM; HTN", "order"),
        ("penicillin", "penicilin", "spelling"),
        ("takes lisinopril daily", "takes lisinorpil daily", "spelling"),
        ("seizure", "Seizures", "spelling"),
    ],
)
def test_wordings_of_one_thing_are_paired(usual, variant, difference):
    assert near_duplicates(["other", usual, variant]) == {(1, 2): difference}


@pytest.mark.parametrize(
    "texts",
    [
        ["hypertension", "hypotension"],
        ["febrile", "afebrile"],
        ["male", "female"],
        ["responsive", "unresponsive"],
        ["type 1 diabetes", "type 2 diabetes"],
        ["1.5", "15", "-1.5", ".15", "1/5", "1 5", "<1.5"],
        ["Rh+", "Rh-", "Rh"],
        ["कम", "कमी"],
        ["sepsis", "?sepsis", "no sepsis"],
        ["pain", "pain (mild)"],
        ["nausea or vomiting", "nausea or vomiting (no)"],
        ["no fever, chills", "chills, no fever"],
        ["left, then right", "right, then left"],
    ],
)
def test_different_meanings_are_not_paired(texts):
    assert near_duplicates(texts) == {}


@given(st.lists(st.text("aAb (),.1", max_size=8), unique=True))
def test_a_pair_always_starts_with_the_earlier_text(texts):
    assert all(0 <= usual < variant < len(texts) for usual, variant in near_duplicates(texts))
