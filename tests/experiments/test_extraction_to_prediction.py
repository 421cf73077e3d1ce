"""The commands of docs/extraction.md in turn, on a mock server and tiny models."""

import json

import pandas as pd
import pytest

from tests.mock_server import MockServer, completion
from tests.processes import finish, start
from tests.tiny_runs import FLAGS, furnish

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return furnish(tmp_path_factory.mktemp("home"))


def command(home, name, *flags, status=0):
    return finish(start("experiments.cli", name, *flags, cwd=home), status=status)[0]


def test_calm_learns_from_answers_and_scores_new_notes(home):
    def respond(call):
        return completion({"State": "ill" if " ill" in call.prompt else "well", "Age": None})

    notes = pd.DataFrame({"note": ["looks well", "looks ill"] * 100, "died": ["no", "yes"] * 100})
    notes.to_csv(home / "notes.csv", index=False)
    (home / "new.csv").write_text("id,note\na,very ill\nb,quite well\n")
    (home / "own.csv").write_text("name,question\nState,How is it?\nAge,How old?\n")
    with MockServer(respond) as server:
        asking = ["structure", "--text=note", f"--endpoint={server.url}", "--model=mock"]
        command(
            home,
            *asking,
            "--input=notes.csv",
            "--label=died",
            "--questions=own.csv",
            "--workdir=answers",
        )
        command(
            home, *asking, "--input=new.csv", "--questions=answers/questions.csv", "--workdir=new"
        )
    tiny = ["--config.backbone.name=./decoder", "--config.backbone.num_layers=1"]
    command(home, "run", "--config=calm_clinstructor.py:answers", "--workdir=calm", *tiny)
    command(home, "predict", "--model=calm/model", "--input=new/answers.csv", "--output=risks.csv")
    risks = pd.read_csv(home / "risks.csv", index_col="id")
    assert risks["probability"]["a"] > 0.5 > risks["probability"]["b"]
    assert list(risks.filter(like="contribution")) == ["contribution:State", "contribution:Age"]


def test_thcm_trains_on_a_models_propositions_and_stores_no_endpoint(home):
    def respond(call):
        return completion({"propositions": call.prompt.split(". ")})

    scoring = ["predict", "--model=thcm/model", "--input=admissions.csv", "--output=codes.csv"]
    with MockServer(respond) as server:
        llm = dict(endpoint=server.url, model="mock", cache=home / "replies")
        keys = [f"--config.llm.{key}={value}" for key, value in llm.items()]
        command(home, "run", *FLAGS["thcm"], "--config.extractor=llm", *keys, "--workdir=thcm")
        stored = json.dumps(json.loads((home / "thcm/model/model.json").read_text()))
        assert "llm:mock" in stored
        assert "127.0.0.1" not in stored
        assert "--llm_endpoint" in command(home, *scoring, status=1)
        command(home, *scoring, *(f"--llm_{key}={value}" for key, value in llm.items()))
    prompts = [call.prompt for call in server.calls]
    assert len(prompts) == len(set(prompts)) > 0
    assert len(pd.read_csv(home / "codes.csv")) > 0
