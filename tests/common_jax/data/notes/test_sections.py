import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common_jax.data.notes.headings import heading_set
from common_jax.data.notes.section_table import (
    SectionReport,
    split_column,
    split_notes,
    split_sections,
)
from common_jax.errors import InputError


def filled(note, spec="admission"):
    return {
        name: text for name, text in SectionReport(heading_set(spec)).split(note).items() if text
    }


def test_an_empty_section_does_not_swallow_the_next():
    assert filled("Social History:\nFamily History:\nNone") == {"family history": "None"}


def test_an_unknown_heading_does_not_end_the_present_illness():
    note = "HPI: Fever.\n\nIn the ED: fluids.\n\nPMH: Gout"
    assert filled(note)["present illness"] == "Fever. In the ED: fluids."


def test_the_last_section_is_kept():
    assert filled("CC: pain\nSOCIAL HISTORY\nLives alone")["social history"] == "Lives alone"


def test_text_before_the_first_heading_is_in_no_section():
    assert filled("Unit 4\nAllergies: none") == {"allergies": "none"}


@pytest.mark.parametrize(
    "heading",
    [
        "\nDischarge exam:",
        " Discharge Exam:",
        "\nDISCHARGE PHYSICAL EXAM\n",
        "\n=== DISCHARGE ===\n",
        "\nOn discharge:",
        "\nPE at time of discharge:",
        "\nPhysical exam on day of discharge ([**2101-1-2**]):",
        "\nPhysical exam (discharge):",
        "\nBrief Hospital Course:",
    ],
)
def test_the_discharge_exam_leaves_the_physical_exam(heading):
    note = f"Physical Exam:\nHEENT: normal{heading} no pulse\nExam: cold"
    assert filled(note) == {"physical exam": "HEENT: normal"}


def test_only_admission_medications_are_taken_after_the_course():
    note = "Hospital Course: long\nMedications: morphine\nMedications on Admission: aspirin"
    assert filled(note) == {"medications on admission": "aspirin"}


def test_wrapped_prose_is_not_a_heading():
    assert filled("HPI: He ran out of\nmedications\nlast week") == {
        "present illness": "He ran out of medications last week"
    }


NOTE = {
    "Chief Complaint": "Chest pain.",
    "History of Present Illness": "Began at rest. In the ED: aspirin.",
    "Social History": "",
    "Family History": "___",
    "Physical Exam": "Clear lungs.",
    "Brief Hospital Course": "Stented.",
}
LAYOUTS = {
    "MIMIC": lambda h, body: f"{h}:\n{body}\n \n",
    "Windows": lambda h, body: f"{h}:\r\n{body}\r\n",
    "LCD": lambda h, body: f"{h}: <cr> {body} <cr>  <cr> ",
    "BHC": lambda h, body: f"<{h.upper()}> {body} ",
    "commas": lambda h, body: f",{h.upper()}:, {body}",
    "commas without colons": lambda h, body: f",{h.upper()},{body}".removesuffix(","),
    "spaces": lambda h, body: f"{h}: {body} ",
    "Markdown": lambda h, body: f"**{h}:** {body}\n",
    "no colons": lambda h, body: f"## {h}\n{body}\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_sections(layout):
    note = "".join(LAYOUTS[layout](*pair) for pair in NOTE.items())
    admission = {
        "chief complaint": "Chest pain.",
        "present illness": "Began at rest. In the ED: aspirin.",
        "family history": "___",
        "physical exam": "Clear lungs.",
    }
    assert filled(note) == admission
    assert filled(note, "discharge") == admission | {"hospital course": "Stented."}


def test_the_built_in_sets_have_8_and_22_sections():
    assert [len(heading_set(name).names) for name in ("admission", "discharge")] == [8, 22]


def test_each_usual_heading_of_mimic_iv_has_a_section_of_its_own():
    headings = (
        "Service, Allergies, Attending, Chief Complaint, Major Surgical or Invasive Procedure, "
        "History of Present Illness, Past Medical History, Social History, Family History, "
        "Physical Exam, Pertinent Results, Brief Hospital Course, Medications on Admission, "
        "Discharge Medications, Discharge Disposition, Facility, Discharge Diagnosis, Discharge "
        "Condition, Discharge Instructions, Followup Instructions"
    )
    note = " \nName:  ___     Unit No:   ___\n \nDate of Birth:  ___             Sex:   F\n"
    note += "".join(f"{heading}:\nw{n}\n" for n, heading in enumerate(headings.split(", ")))
    texts = filled(note, "discharge")
    assert texts.pop("other") == "Name: ___ Unit No: ___ Date of Birth: ___"
    assert texts.pop("sex") == "F"
    assert sorted(text.split()[-1] for text in texts.values()) == sorted(f"w{n}" for n in range(20))


@pytest.mark.parametrize("spec", ["discharge", "general", ["Physical exam", "Plan"]])
@pytest.mark.parametrize("gap", ["\n", " ", ",", " <cr> "])
def test_no_set_leaves_the_discharge_exam_in_the_physical_exam(spec, gap):
    texts = filled(f"Physical Exam: warm.{gap}Discharge exam: no pulse", spec)
    assert sorted(texts.values()) == ["Discharge exam: no pulse", "warm."]


@pytest.mark.parametrize("spec", ["discharge", "general", ["Allergies"]])
def test_text_before_the_first_heading_is_kept_apart(spec):
    assert sorted(filled("Unit 4\nAllergies: none", spec).values()) == ["Unit 4", "none"]


def test_labs_within_the_present_illness_do_not_end_it():
    note = "HPI: Fever.\nLabs: WBC 12\nExam: hot\nPhysical Exam: warm\nPertinent Results: none"
    assert filled(note)["present illness"] == "Fever. Labs: WBC 12 Exam: hot"


def test_an_unknown_tag_ends_the_section_before_it():
    assert filled("<ALLERGIES> none <CODE STATUS> full", "discharge") == {
        "allergies": "none",
        "other": "<CODE STATUS> full",
    }


def test_the_end_of_a_longer_heading_is_not_a_heading():
    assert filled("HPI: Pain.,CARDIAC EXAM: loud") == {
        "present illness": "Pain.,CARDIAC EXAM: loud"
    }


def test_own_headings_have_synonyms_in_any_language(tmp_path):
    spec = {"history": ["Antécédents", "HPI"], "plan": "A&P (brief)", "Aim 2": []}
    path = tmp_path / "headings.json"
    path.write_text(json.dumps(spec))
    note = "ANTÉCÉDENTS : a\nHistory of Present Illness: b\nAllergies: c\nAim 2: d\nPlan: e"
    expected = {"history": "a b", "Aim 2": "d", "plan": "e", "other": "Allergies: c"}
    for given_spec in (spec, path, heading_set(path).spec):
        assert filled(note, given_spec) == expected
    assert filled("A&P (brief): rest", spec) == {"plan": "rest"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("admision", "no set of headings"),
        ({}, "lists no headings"),
        ({"a": [1]}, "not all text"),
        ({"a": ["x"], "b": ["X"]}, "under both"),
        (["a: b"], "cannot be a heading"),
        ("absent.json", "does not exist"),
    ],
)
def test_unusable_headings_are_refused(spec, message):
    with pytest.raises(InputError, match=message):
        heading_set(spec)


def test_the_report_counts_text_and_unknown_headings():
    notes = ["Hi\nHPI: abcd\nIn the ED: x\nPMH: ef", "HPI: g\nIn the ED: y\nJo Lee: z", "no", ""]
    texts, report = split_notes(notes, "admission")
    assert texts["medical history"].tolist() == ["ef", "", "", ""]
    assert (report.total, report.divided, report.headless) == (4, 1, 1)
    assert report.notes == {"present illness": 2, "medical history": 1, "other": 2}
    assert (report.characters["medical history"], report.characters["other"]) == (2, 4)
    assert "left out: other" in str(report)
    assert str(report).endswith("kept as text: in the ed (2)")


def test_a_column_of_notes_is_replaced_in_place():
    frame = pd.DataFrame({"age": ["3"], "Note": ["Plan: rest"], "ward": ["a"]}, index=[7])
    assert split_column(frame, "note", ["Plan"]).to_dict("split") == {
        "index": [7],
        "columns": ["age", "Plan", "other", "ward"],
        "data": [["3", "rest", "", "a"]],
    }
    with pytest.raises(InputError, match="both a column and a section"):
        split_column(frame, "note", ["ward"])


PIECES = [
    "HPI",
    "Discharge exam",
    "ALLERGIES",
    ",ALLERGIES,",
    "Labs",
    "<SEX>",
    "<ODD>",
    "<cr>",
    "(x)",
    "**",
    "ß",
]
PIECES += [":", ":", ": ", "\n", "\r\n", " ", "   ", ",", ".", "=", "é"]
SETS = st.sampled_from(["admission", "discharge", "general", "HPI,Labs"]).map(heading_set)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=8), SETS)
def test_splitting_loses_and_invents_no_text(pieces, headings):
    note = "".join(pieces)
    assert "".join(s.heading + s.body for s in split_sections(note, headings)) == note


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*PIECES, *[None] * 6]), min_size=8), SETS)
def test_every_word_that_is_no_heading_is_in_exactly_one_component(pieces, headings):
    note = "".join(piece or f" §{n}§ " for n, piece in enumerate(pieces))
    kept = re.findall(r"§\d+§", " ".join(SectionReport(headings).split(note).values()))
    written = re.findall(r"§\d+§", note)
    assert len(kept) == len(set(kept))
    assert set(kept) == set(written) if "other" in headings.names else set(kept) <= set(written)
