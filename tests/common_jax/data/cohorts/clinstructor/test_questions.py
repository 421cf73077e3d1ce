import pytest

from common_jax.data.cohorts.clinstructor.questions import (
    DEFAULT_QUESTIONS,
    name_is_free,
    read_questions,
)
from common_jax.data.cohorts.sources import read_cohort
from common_jax.data.synthetic import write_synthetic_mimic
from common_jax.errors import InputError


def test_there_are_fifty_distinct_default_questions():
    names = list(DEFAULT_QUESTIONS)
    assert len(set(DEFAULT_QUESTIONS.values())) == len(names) == 50
    assert all(name_is_free(name, names[:n]) for n, name in enumerate(names))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,question\n", "no questions"),
        ("name,wording\nAge,How old?\n", "no column 'question'"),
        ("name,question\nAge,\n", "line 2: 'question' is empty"),
        ("name,question\nAge,How old?\nAGE,Born when?\n", "line 3: 'name' is text.*of its own"),
        ("name,question\nLabel,Which?\n", "line 2: 'name' is text.*none of id, label"),
    ],
)
def test_a_faulty_list_is_refused_at_its_place(tmp_path, text, message):
    (tmp_path / "questions.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "questions.csv")


def test_the_synthetic_cohorts_answers_are_quotes_from_its_admission_sections(tmp_path):
    write_synthetic_mimic(tmp_path, 200, 0)
    notes, answers = read_cohort("mimic", tmp_path), read_cohort("clinstructor", tmp_path)
    assert answers.synthetic
    assert answers.prompts == DEFAULT_QUESTIONS
    assert answers.ids.tolist() == notes.ids.tolist()
    assert set(answers.texts["Sex"]) <= {"woman", "man", ""}
    assert answers.texts.ne("").any().sum() == 29
    for note, row in zip(notes.texts.agg(" ".join, axis=1), answers.texts.to_numpy(), strict=True):
        assert all(text in note for text in row)
