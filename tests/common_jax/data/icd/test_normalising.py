import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.icd.cms_tables import code_list, describe
from common_jax.data.icd.normalising import normalise_codes, split_codes


def normalised(cell, version=None):
    return normalise_codes([[(code, version) for code in split_codes(cell)]]).codes[0]


@pytest.mark.parametrize(
    "cell",
    [
        "0389 4280 V5867 E8889",
        " 038.9 ; 428.0;v58.67 ;e888.9 ",
        "38.9|4280.0|V5867|E888.9|4280",
        "['0389', '4280', 'V5867', 'E8889']",
        "['0389' '4280'\n 'V5867' 'E8889']",
        '{"0389","4280",NULL,"V5867","E8889"}',
        "\u200e038.9 428\u200b0 \uff36\uff15\uff18\uff0e\uff16\uff17 E888.9 \uff0e",
        "0389, ?, 4280, N/A, nan, V5867, E8889",
    ],
)
def test_every_spelling_gives_the_same_codes(cell):
    assert normalised(cell) == ("0389", "4280", "V5867", "E8889")


def test_a_code_of_both_versions_follows_its_dot_its_version_or_its_neighbours():
    dehydration = ("27651",)
    assert normalised("E86.0") == normalised("E860", 10) == dehydration
    assert normalised("E860", 9) == ("E860",)
    found = normalise_codes([[("E860", None), (other, None)] for other in ("I10", "4019")])
    assert found.codes == [(*dehydration, "4019"), ("E860", "4019")]
    assert (
        found.counts["E and V codes valid in both versions, read as their neighbours' version"] == 2
    )


def test_unknown_codes_are_kept_counted_and_described():
    found = normalise_codes([[("zzz99", None), ("42877", None), ("428", None)], [("ZZZ99", None)]])
    assert found.codes == [("ZZZ99", "42877", "428"), ("ZZZ99",)]
    assert found.unknown == ["ZZZ99", "42877"]
    assert {name: n for name, n in found.counts.items() if n} == {
        "unknown codes": 3,
        "codes described by their children": 1,
        "codes described by their parent": 1,
        "codes described by the code alone": 2,
    }


@given(st.text("0123456789EVIZ. ,x-", max_size=20) | st.text(max_size=8))
def test_any_text_gives_distinct_described_codes(cell):
    codes = normalised(cell)
    assert len(set(codes)) == len(codes)
    assert all(code.split() == [code] and describe(code) for code in codes)
    # A dot stays only in a code that is kept as written, or that would pass for ICD-9 without it.
    if cell.isascii():
        assert all(code in cell.upper() or code[0] in "EV" for code in codes if "." in code)


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("I10X", "I10"),
        ("r55.x", "R55"),
        ("J91*", "J91"),
        ("A17.0†", "A17.0"),
        ("A17.0†G01*", "A17.0 G01"),
        ("E11.2+ N08.3*", "E11.2 N08.3"),
        ("I50.-", "I50"),
        ("250.xx", "250"),
    ],
)
def test_a_filler_or_a_dagger_is_not_part_of_the_code(marked, plain):
    assert normalised(marked) == normalised(plain)
    assert normalise_codes([[(code, None) for code in marked.split()]]).unknown == []


def test_an_x_that_belongs_to_a_code_stays():
    assert normalised("W19.XXXA") == ("E8889",)


@pytest.mark.parametrize("code", ["96.04", "39.95", "45.13", "38.12", "00.66"])
def test_a_procedure_is_kept_as_written_even_where_a_zero_would_make_it_a_diagnosis(code):
    found = normalise_codes([[(code, None), ("038.12", None), ("8.45", None)]])
    assert found.codes == [(code, "03812", "00845")]
    assert found.unknown == [code]


def test_a_kept_icd10_code_is_never_taken_for_the_icd9_code_of_its_spelling():
    both = [code for code in code_list(10).entries if code in code_list(9).entries]
    kept = {code: found for code in both if "." in (found := normalised(code, 10)[0])}
    assert kept
    for code, name in kept.items():
        assert name.replace(".", "") == code and normalised(name) == (name,)
        assert describe(name) == code_list(10).entries[code]


def test_whos_codes_are_known():
    found = normalise_codes([[("I64", None), ("E14.9", None), ("A09.9", 10)]])
    assert (found.codes, found.unknown) == ([("I64", "E149", "A099")], [])


@pytest.mark.parametrize(
    ("others", "lookalike"),
    [
        (["201826", "320128", "44054006"], "80180"),
        (["99213", "36415", "93000"], "80053"),
        (["J1885", "G0008", "Q9967"], "J1100"),
    ],
    ids=["OMOP", "CPT", "HCPCS"],
)
def test_among_unknown_codes_of_its_form_a_lookalike_is_not_icd(others, lookalike):
    found = normalise_codes([[(code, None) for code in [*others, lookalike, "428.22", "4019"]]])
    assert found.codes == [(*others, lookalike, "42822", "4019")]
    assert found.undescribed == {*others, lookalike}
    assert "another system" in found.warnings[1] and "4 of 6 are not" in found.warnings[0]
    alone = [[(lookalike, None)]]
    assert normalise_codes(alone, found.rule).undescribed == {lookalike}
    assert not normalise_codes(alone).undescribed and not normalise_codes(alone).warnings


def test_a_billing_code_among_diagnoses_borrows_nothing_unless_it_is_marked_as_icd10():
    diagnoses = [(code, None) for code in ("I10", "J189", "N179", "E785")]
    found = normalise_codes([[*diagnoses, ("J1885", None), ("E34.00", None), ("K6039", 10)]])
    assert found.undescribed == {"J1885"} and not found.warnings
    assert describe(found.codes[0][-2]) == "Carcinoid syndrome (code E34.00)"
