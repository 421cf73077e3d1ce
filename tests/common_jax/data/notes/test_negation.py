"""Which words a text denies. Each example has them in square brackets."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.notes.negation import CUES, denials

EXAMPLES = [
    # Lists.
    "no [fever, chills or rash]",
    "NO [OPEN FX], NO [AMPUTATION]",
    "laceration, no [fever, chills, or rash], has cough",
    "No [fever, chills, nausea, vomiting].",
    "Denies [abd. pain, vomiting and diarrhea]",
    "Denies: [fever, cough]",
    "neither [fever nor cough]",
    "CT was negative for [bleed or mass]",
    "no [fever,\nchills or\nrash]",
    "no [temperature of 38.5 or rash]",
    # What ends a denial.
    "No [fever] but cough",
    "No [fever]. Cough",
    "No [fx]. Laceration",
    "No [fever]; cough",
    "No [fever]\nCough",
    "No [fever] - cough",
    "(no [fever]) cough",
    "Lungs: no [wheeze] Heart: murmur",
    "No [distress], tachycardia",
    "Denies [nausea], eating normally",
    "No [fever], she has cough or wheeze",
    "no [fever] and he has a cough",
    "cough, no [fever], rash, itch",
    "no [fever], rash, no [itch]",
    "FELL NO [LOC] DX LACERATION",
    "non-[tender] abdomen",
    "a negative [troponin] today",
    "he doesn't [have fever]",
    "(-) [fever]",
    # Cues after the finding.
    "[amputation]: no, fracture: yes",
    "[Tobacco]: denies Alcohol: daily",
    "Cough. [Pneumonia] was ruled out",
    "[cough, fever and rash] were ruled out",
    "chest pain, [cultures] were negative",
    "chest pain with [troponin] negative",
    "[Sarcomatoid features]: Not identified",
    "[Sarcomatoid features] are not seen",
    "[HIV] -, HCV +",
    "[HIV] (-)",
    "[pain]-free today",
    # False cues.
    "no [change] in the mass",
    "no [significant relief] of pain",
    "not only fever but rash",
    "pneumonia cannot be ruled out",
    "pneumonia can't be excluded",
    "pneumonia is not entirely excluded",
    "cannot rule out pneumonia",
    "pneumonia has to be ruled out",
    "gram negative sepsis",
    "Gram-negative rods",
    "CT with and without contrast shows a mass",
    "nose bleed, nothing by mouth, knot",
    "Penicillin - rash",
]


def bracketed(text):
    for _, (start, stop) in reversed(list(denials(text, CUES))):
        start += len(text[start:stop]) - len(text[start:stop].lstrip("- "))
        text = f"{text[:start]}[{text[start:stop]}]{text[stop:]}"
    return text


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_cue_denies_its_findings_and_no_others(example):
    assert bracketed(re.sub(r"[\[\]]", "", example)) == example


PIECES = st.sampled_from(
    [*" ,.:;\n-()", " or ", " and ", " no ", " denies ", " negative", " were absent", "rash", "38"]
)


@given(st.lists(PIECES, max_size=20).map("".join))
def test_denials_never_overlap(text):
    ends = [end for each in denials(text, CUES) for span in sorted(each) for end in span]
    assert ends == sorted(ends)


@given(st.lists(PIECES, max_size=20).map("".join))
def test_no_denial_reaches_the_next_sentence(text):
    assert bracketed(f"{text}. Has cough.").endswith(". Has cough.")
