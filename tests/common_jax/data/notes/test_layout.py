import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common_jax.data.notes.headings import heading_set
from common_jax.data.notes.section_table import SectionReport

HISTORY, SOCIAL, FAMILY = "medical history", "social history", "family history"


def filled(note, spec="general"):
    texts = SectionReport(heading_set(spec)).split(note)
    return {name: text for name, text in texts.items() if text}


@pytest.mark.parametrize("end", ["\n", "\r\n", " <cr> "])
@pytest.mark.parametrize(
    ("heading", "name", "lines"),
    [
        ("Allergies:", "allergies", "Sulfa allergy|Latex"),
        ("Allergies:", "allergies", "No known food allergies"),
        ("ALLERGIES", "allergies", "NO KNOWN DRUG ALLERGIES"),
        ("Allergies:", "allergies", "Drug allergy|Iodine"),
        ("Allergies:", "allergies", "Codeine allergy: itching|Tape"),
        ("PMH:", HISTORY, "- Cataract surgery|- Eczema"),
        ("PMH:", HISTORY, "1. Hernia operation|2. Seasonal allergies|3. Surgery|4. Gout"),
        ("Past Medical History:", HISTORY, "Cirrhosis with bleeding complications|Psoriasis"),
        ("Past Medical History:", HISTORY, "Eczema||Sinus Surgery||Psoriasis"),
        ("PAST MEDICAL HISTORY", HISTORY, "DVT|PE|BACK SURGERY|GOUT"),
        ("Past Medical History:", HISTORY, "Hip surgery: 2011|Psoriasis"),
        ("Past Medical History:", HISTORY, "History of stroke|Previous surgery|Allergies|Gout"),
        ("Past Medical History:", HISTORY, "Acute blood loss|Abnormal chest x-ray|Gout"),
        ("Medications:", "medications", "Over the counter medications|Pain meds|Senna"),
        ("Plan:", "plan", "Repeat labs|EKG daily|Imaging|Continue current medications|Follow up"),
        ("Plan:", "plan", "1. Labs: sodium|2. Medications: senna|3. Rest"),
        ("Plan:", "plan", "- Diagnosis: explained|- Walk daily"),
        ("Physical Exam:", "examination", "Normal neurological exam|Eye exam: pale discs"),
        ("Social History:", SOCIAL, "Tobacco history: a pack a day|Drug history: none|Widowed"),
        ("Social History:", SOCIAL, "Fall history:|Twice this year"),
        ("Family History:", FAMILY, "Cancer history: aunt|History of stroke: father|Gout"),
        ("Family History:", FAMILY, "Maternal history:|Lupus"),
    ],
)
def test_a_line_of_content_stays_whole_in_its_section(heading, name, lines, end):
    lines = lines.split("|")
    note = end.join(["CC: Tired", heading, *lines, "ROS: Negative"])
    assert filled(note) == {
        "reason for visit": "Tired",
        name: " ".join(filter(None, lines)),
        "review of systems": "Negative",
    }


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("Soc Hx:", SOCIAL),
        ("SocHx:", SOCIAL),
        ("Soc. History:", SOCIAL),
        ("Fam Hx:", FAMILY),
        ("FamHx:", FAMILY),
        ("Pertinent Family History:", FAMILY),
        ("Past Med Hx:", HISTORY),
        ("Active Problem List:", HISTORY),
        ("Current Medical Problems:", HISTORY),
        ("Medication List:", "medications"),
        ("ACTIVE MEDICATIONS LIST:", "medications"),
        ("Allergies/Adverse Reactions:", "allergies"),
        ("3. Past Medical History:", HISTORY),
        ("IV. SOCIAL HISTORY\n", SOCIAL),
        ("(b) Family history:", FAMILY),
        ("\n## 2. Medications\n", "medications"),
        ("PLAN\n", "plan"),
        ("Plan\n", "plan"),
        ("EXAM\n", "examination"),
        ("\nPE\n", "examination"),
        ("ROS\n", "review of systems"),
        ("MEDS\n", "medications"),
        ("\nLabs\n", "results"),
        ("A/P\n", "assessment"),
    ],
)
def test_a_variant_of_a_heading_opens_its_section(heading, name):
    texts = filled(f"HPI:\nSore foot.\n{heading} Entry")
    assert texts.pop(name).endswith("Entry")
    assert texts == {"present illness": "Sore foot."}


@pytest.mark.parametrize("markers", [("1. ", "2. ", "3. "), ("- ",) * 3, ("A) ", "B) ", "C) ")])
@pytest.mark.parametrize("spec", ["general", "admission", "discharge"])
def test_headings_may_all_be_numbered_or_bulleted(markers, spec):
    note = "{}HPI: limp\n{}Fam Hx: lupus\n{}Allergies: iodine".format(*markers)
    assert filled(note, spec) == {"present illness": "limp", FAMILY: "lupus", "allergies": "iodine"}


def test_a_numbered_heading_of_the_users_keeps_its_number():
    assert filled("1. Aim: a\n2. Aim: b", ["1. Aim", "2. Aim"]) == {"1. Aim": "a", "2. Aim": "b"}


def test_a_short_heading_may_stand_between_commas():
    assert filled("HPI,Had a DVT,PE,gout.,PLAN,Rest.") == {
        "present illness": "Had a DVT,PE,gout.",
        "plan": "Rest.",
    }


@pytest.mark.parametrize(
    ("note", "spec", "expected"),
    [
        ("Smoking history: none\nPlan: rest", "general", "Smoking history: none"),
        ("PMH: gout.,IMMUNIZATIONS: none.", "general", "gout. IMMUNIZATIONS: none."),
        ("Family history (aunt): lupus", "admission", "Family history (aunt): lupus"),
        ("COMPLICATIONS: None.", "brief", "COMPLICATIONS: None."),
    ],
)
def test_a_heading_that_says_more_than_its_sections_name_is_kept(note, spec, expected):
    assert expected in filled(note, spec).values()


@pytest.mark.parametrize("birth", ["", "___ ", "[**2101-1-2**] "])
def test_fields_that_share_a_line_need_no_wide_gap(birth):
    note = f"Name: Unit No: <cr> Date of Birth: {birth}Sex: F <cr> Service: SURGERY"
    texts = filled(note, "discharge")
    assert (texts["sex"], texts["service"]) == ("F", "SURGERY")


# Each line of content has a word of its own, and ends like a heading. An oracle that asked the
# splitter what its headings were would excuse every line that it deleted.
ENDINGS = ["allergy", "medications", "surgery", "complications", "history", "exam", "plan", "labs"]
HEADINGS = ["HPI:", "PMH:", "ALLERGIES", "Social History:", "PLAN", "## Findings", "2. Exam:"]
CONTENT = st.tuples(
    st.sampled_from(["", "- ", "1. ", "\n", "No ", "Old "]),
    st.sampled_from([str.capitalize, str.upper, str.title]),
    st.sampled_from(ENDINGS),
    st.sampled_from(["", "", ":", ": mild", " (2019)"]),
)
NOTES = st.tuples(
    st.lists(st.sampled_from(HEADINGS) | CONTENT, min_size=2, max_size=12),
    st.sampled_from(["\n", "\n\n", "\r\n", " <cr> ", ".,", ". "]),
    st.sampled_from(["general", "brief", "discharge", "HPI,Plan"]),
)


def miscounted_lines(drawn):
    parts, end, spec = drawn
    lines, own_words = [], []
    for letter, part in zip("abcdefghijkl", parts, strict=False):
        if isinstance(part, tuple):
            opening, case, ending, closing = part
            own_words.append(f"zq{letter} {ending}")
            part = opening + case(own_words[-1]) + closing
        lines.append(part)
    kept = "|".join(filled(end.join(lines), spec).values()).lower()
    return [words for words in own_words if len(re.findall(words, kept)) != 1]


@settings(max_examples=300)
@given(NOTES)
def test_every_line_of_content_is_kept_once(drawn):
    assert miscounted_lines(drawn) == []
