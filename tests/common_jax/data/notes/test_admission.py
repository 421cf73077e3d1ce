import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.notes.section_table import split_notes

OPENINGS = {
    "Physical Exam:": "physical exam",
    "HISTORY OF PRESENT ILLNESS:": "present illness",
    "Past Medical History:": "medical history",
    "Social History:": "social history",
    "Family History:": "family history",
    "Medications on Admission:": "medications on admission",
    "Allergies:": "allergies",
    "Chief Complaint:": "chief complaint",
}


def filled(note):
    return {
        name: text for name, text in split_notes([note], "admission")[0].iloc[0].items() if text
    }


@pytest.mark.parametrize(
    "heading",
    [
        "HOSPITAL COURSE BY PROBLEM LIST:\n",
        "COURSE IN HOSPITAL:\n",
        "Course in the hospital: ",
        "course on the ward: ",
        "BRIEF SUMMARY OF HOSPITAL COURSE, BY ISSUE/SYSTEM: ",
        "HOSPITAL COURSE AND TREATMENT\n",
        "Hospital Course - ",
        "HOSPITAL COURSE ",
        "7. Clinical course: ",
        "Postoperative Course\n",
        "Outcome: ",
        "Summary of stay: ",
        "Discharge planning: ",
        "Condition at the time of transfer or discharge: ",
        "Events in the ICU: ",
        "Hospital day 9: ",
        "Family meeting: ",
        "Her hospital course was as follows: ",
        "What happened next:\n",
        "WHAT HAPPENED NEXT: ",
        "\nNarrative Account: ",
        "\nTRAJECTORY\n",
        "**Further developments**\n",
        "Code status: ",
        "BHC: ",
        "Hosp. course: ",
        "ED and hospital course: ",
        "Inpatient history:\n",
        "DC EXAM: ",
        "discharge exam - ",
        "Complications: ",
        "Treatment given:\n",
        "TREATMENT AND OUTCOME\n",
        "what followed:\n",
        "XYZ:\n",
    ],
)
def test_text_under_a_later_or_unknown_heading_is_in_no_section(heading):
    for opening, name in OPENINGS.items():
        note = f"{opening}\nNothing of note.\n{heading}Care was withdrawn.\nNeuro: no reflexes"
        assert filled(note) == {name: "Nothing of note."}, opening


@given(
    st.sampled_from(list(OPENINGS)),
    st.lists(st.text("bgkqxz", min_size=5, max_size=9), min_size=1, max_size=4).map(" ".join),
    st.sampled_from([str.upper, str.title, str.capitalize]),
    st.sampled_from(["\n{}:\n", "\n\n{}: ", "\n## {}\n", "\n\n**{}:** ", " <cr> {}: <cr> "]),
)
def test_no_heading_needs_to_be_foreseen(opening, words, case, form):
    note = f"{opening}\nNothing of note.{form.format(case(words))}Care was withdrawn."
    assert filled(note) == {OPENINGS[opening]: "Nothing of note."}


@pytest.mark.parametrize("heading", ["COURSE IN HOSPITAL:", "FINAL EVENTS:", "ODD MATTERS:"])
@pytest.mark.parametrize("gap", [",", " "])
def test_the_same_holds_in_a_note_of_one_line(heading, gap):
    note = f"PHYSICAL EXAM:{gap}Drowsy.{gap}{heading}{gap}Care was withdrawn.{gap}ALLERGIES: None."
    texts = filled(note)
    assert (texts["physical exam"].strip(","), texts["allergies"]) == ("Drowsy.", "None.")


@pytest.mark.parametrize(
    ("opening", "text"),
    [
        ("Chief Complaint:", "CHEST PAIN\nSince noon"),
        ("HPI:", "Fell.\n\nED COURSE:\nSutured.\n\nIn the ED, initial vitals were:\nT 37"),
        ("HPI:", "Fell.\nOSH course: splinted\nOn arrival to the MICU: awake\nEKG: sinus"),
        ("HPI:", "Fell.\n\nLabs notable for:\nNa 120\nPer daughter: confused\nOnset: noon"),
        ("HPI:", "Took a\nCourse of steroids in May and\nwas discharged at 10:30 that day"),
        ("HPI:", "Seen in May. Hospital course was complicated by ileus."),
        ("Physical Exam:", "VS: 37\n\nGENERAL APPEARANCE:\nThin\n\nHEENT: dry\nFundoscopy: pale"),
        ("Physical Exam:", "Awake\n\nMental status: alert\n\nCranial Nerves:\nII: full\nNAD\nok"),
        ("Physical Exam:", "Pulse: 80 Resp: 16\nCarotid Bruit Right: none\nVaginal discharge: no"),
        ("HPI:", "Fell.\nOutside hospital course: splinted. At discharge there he walked."),
        ("Physical Exam:", "Awake.\nCV:\nRegular.\n\nMSK:\nFull range. TMs: clear"),
        ("PMH:", "Gout\n\nONCOLOGIC HISTORY:\nNone\n\n1. CARDIAC RISK FACTORS: smoking"),
        (
            "PMH:",
            "Gout\nAtrial flutter: ablated\nCHRONIC KIDNEY DISEASE: mild\nSudden death, aborted",
        ),
        ("PMH:", "Gout\n- Steroid course: 2019\n\nLymphoma: in remission\nSLEEP APNEA\nObesity"),
        ("Home Medications:", "Senna\nFurosemide: daily\n\nWarfarin: 5 mg\n\nAs needed:\nTums"),
        (
            "Social History:",
            "Widow\n\nTobacco: none\nLiving situation:\nAlone\nSmoking history: no",
        ),
        ("Family History:", "Gout\n\nMother:\nLupus\nCause of death: stroke"),
    ],
)
def test_the_parts_of_a_section_stay_in_it(opening, text):
    assert list(filled(f"{opening}\n{text}").values()) == [" ".join(text.split())]


@pytest.mark.parametrize("between", ["Hospital Course: long\nLabs: poor", "Further Matters:\nnone"])
def test_an_exam_repeated_later_is_left_out(between):
    note = f"Exam: warm\n{between}\nExam: cold\nMedications on Admission: senna"
    assert filled(note) == {"physical exam": "warm", "medications on admission": "senna"}


@pytest.mark.parametrize("later", [" On discharge, cold.", "\nat the time of death he was cold"])
def test_an_exam_ends_at_a_sentence_about_the_discharge(later):
    assert filled(f"Exam: Warm.{later}") == {"physical exam": "Warm."}


def test_diagnoses_at_the_top_of_a_summary_cost_no_section():
    note = "DISCHARGE DIAGNOSES: flu\nHPI: cough\nPMH: gout\nPSH: hernia\nEXAM: warm"
    assert filled(note) == {
        "present illness": "cough",
        "medical history": "gout hernia",
        "physical exam": "warm",
    }


def test_the_report_names_the_headings_whose_text_was_left_out():
    report = str(split_notes(["HPI: Fell.\nFurther Matters:\nNone"] * 5, "admission", "abcde")[1])
    assert "(left out: under unknown headings)" in report
    assert report.endswith("Frequent unknown headings, left out: further matters (5)")


def test_a_note_that_van_akens_pipeline_cut_is_not_cut_again():
    story = "Fell. REVIEW OF SYSTEMS: dizzy.   Labs: Na 120. ALLERGIES: asked twice."
    note = f"CHIEF COMPLAINT: \n\nPRESENT ILLNESS: {story}\n\nPHYSICAL EXAM: Thin.   Labs: none"
    assert filled(note) == {
        "present illness": " ".join(story.split()),
        "physical exam": "Thin. Labs: none",
    }
    assert "long" not in str(filled(f"{note}\n\nHOSPITAL COURSE: long"))
