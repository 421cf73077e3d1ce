"""Words, signs and spellings of several scripts."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.words import WordReader, folded

READER = WordReader()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("头痛CT正常。", "头 痛 CT 正 常"),
        ("熱がある", "熱 が あ る"),
        ("ｶﾞﾝ", "ｶﾞ ﾝ"),
        ("ไม่มีไข้", "ไม่ มี ไข้"),
        ("तेज़ बुखार।", "तेज़ बुखार"),
        ("두통 있음", "두통 있음"),
        ("حُمَّى شديدة", "حُمَّى شديدة"),
        ("Na↓, K ≥5.5, Hb<=7", "Na ↓ K ≥ 5.5 Hb <= 7"),
        ("BE -3, T-score: -2.5", "BE - 3 T score - 2.5"),
        ("HIV -, Rh- blood, ER-/PR+", "HIV - Rh - blood ER - PR +"),
        ("3-5 days, 3 - 5, 3 -5, 10%-20%", "3 5 days 3 5 3 5 10 % 20 %"),
        ("covid-19 follow-up, pre- and post-op", "covid 19 follow up pre and post op"),
        ("- fever\n- cough - mild --", "fever cough mild"),
    ],
)
def test_a_text_is_cut_into_its_words_and_signs(text, words):
    assert READER.words(text) == words.split()


@pytest.mark.parametrize(
    "spellings",
    [
        "şiddetli ŞİDDETLİ SIDDETLI",
        "ağrı AĞRI agri",  # noqa: RUF001
        "fièvre FIEVRE fie\u0300vre",
        "πυρετός ΠΥΡΕΤΟΣ",
        "отёк ОТЕК",  # noqa: RUF001
        "gorączka GORACZKA",
        "złamanie zlamanie",
        "حُمَّى حمى",
        "ガン ｶﾞﾝ",
        "+ \uff0b",
        "- \u2212 \uff0d",
        "≥ ≧ >=",
    ],
)
def test_spellings_of_one_word_fold_alike(spellings):
    assert len(set(map(folded, spellings.split()))) == 1


@pytest.mark.parametrize(
    "words", ["かん がん", "कम काम", "ไข ไข้", "мои мой", "= ≠", "≥ > ≤", "ø o"]
)
def test_marks_that_make_another_word_are_kept(words):
    assert len(set(map(folded, words.split()))) == len(words.split())


@given(st.text(st.sampled_from("aeéİñüがカ痛काไข้ -+5"), max_size=12))
def test_composed_and_decomposed_texts_have_the_same_words(text):
    found = [READER.words(unicodedata.normalize(form, text)) for form in ("NFC", "NFD")]
    assert list(map(folded, found[0])) == list(map(folded, found[1]))


@given(st.text(max_size=30))
def test_a_reader_reads_the_same_after_json(text):
    again, text = WordReader(**json.loads(json.dumps(vars(READER)))), f"no {text}"
    words = READER.words(text)
    assert [text[start:stop] for start, stop in again.bounds(text)] == words
    assert (again.stances(text, len(words)) == READER.stances(text, len(words))).all()
    assert folded(text, again.respellings) == folded(text)
