import json

import pandas as pd
import pytest

from common_jax.data.cohorts.sources import read_cohort, read_records
from common_jax.errors import InputError

ARTICLES = {
    str(5000 + n): {
        "QUESTION": f"Does drug {n} help?",
        "CONTEXTS": ["We gave it.", "We waited."],
        "reasoning_free_pred": "yes",
        "final_decision": ("yes", "no", "maybe")[n % 3],
        "LONG_ANSWER": f"Trial {n} has ended.",
    }
    for n in range(150)
}


def write_articles(folder, articles=ARTICLES):
    (folder / "ori_pqal.json").write_text(json.dumps(articles))
    return folder


def test_decided_articles_give_their_question_and_conclusion(tmp_path):
    cohort = read_cohort("pubmedqa", write_articles(tmp_path))
    assert cohort.counts == (("articles", 150), ("answered yes or no", 100))
    assert cohort.ids[:3].tolist() == ["5000", "5001", "5003"]
    assert cohort.labels[:3].tolist() == [0, 1, 0]
    assert cohort.texts.iloc[2].tolist() == ["Does drug 3 help?", "Trial 3 has ended."]


def test_a_table_of_the_articles_reads_as_the_published_file(tmp_path):
    table = tmp_path / "own.csv"
    pd.DataFrame.from_dict(ARTICLES, orient="index").to_csv(table, index_label="pmid")
    cohorts = [read_cohort("pubmedqa", path) for path in (write_articles(tmp_path), table)]
    assert cohorts[0].fingerprint() == cohorts[1].fingerprint()
    for path in (tmp_path, table):
        assert read_records("pubmedqa", path, ["QUESTION"]).ids.tolist() == list(ARTICLES)


@pytest.mark.parametrize(
    ("articles", "message"),
    [
        ({**ARTICLES, "9": {"final_decision": "often"}}, "record 151: 'final_decision' is text"),
        ({"9": "yes"}, "record 1: expected an object"),
        ([], "must hold an object of records"),
    ],
)
def test_other_contents_are_refused_by_their_place(tmp_path, articles, message):
    with pytest.raises(InputError, match=message):
        read_cohort("pubmedqa", write_articles(tmp_path, articles))


def test_the_real_articles_have_their_known_counts(real_data):
    cohort = read_cohort("pubmedqa", real_data / "pubmedqa")
    assert [len(cohort.part(name)) for name in ("train", "validation", "test")] == [612, 94, 184]
    assert round(cohort.labels.mean(), 2) == 0.38
