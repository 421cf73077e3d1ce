"""With nothing set, what is made from records is its owner's alone, and lies where it was put."""

import json

import pytest

from calm_jax import CalmClassifier
from common_jax.backbones.encoder import Encoder
from common_jax.training.tracking import TensorBoard
from tests.forked import start
from tests.mock_server import MockServer, completion
from tests.processes import finish
from tests.tiny_checkpoint import save_checkpoint, toy_cohort
from tests.tiny_runs import FLAGS, furnish, start_run

FROZEN = [
    *(flag for flag in FLAGS["calm"] if not flag.startswith(("--config.train", "--config.lora"))),
    "--config.model.recipe=auto",
    "--config.model.kinds=state=text",
    "--config.lora.targets=none",
    "--config.report.rivals=none",
]


@pytest.fixture
def place(tmp_path, open_umask, home_without_a_cache):
    """The inputs, and "out", an empty folder that anyone may enter."""
    (tmp_path / "out").mkdir()
    yield furnish(tmp_path)
    at_home = (path for path in home_without_a_cache.rglob("*") if path.is_file())
    assert {path.parent.name for path in at_home} <= {"matplotlib", "programs"}
    assert (tmp_path / "decoder").stat().st_mode & 0o777 == 0o777


def private_names(folder):
    """The names at the top of a folder in which everything is private."""
    modes = {path: path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))}
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}
    return {path.name for path in folder.iterdir()}


def command(place, name, *flags):
    return finish(start(f"experiments.{name}", *flags, cwd=place))


def test_a_calm_run_and_what_its_model_writes(place):
    finish(start_run("calm", place, "out", "--config.profile", "--config.report.figures=svg,csv"))
    assert {"checkpoints", "tensorboard", "profile", "figures"} < private_names(place / "out")
    given = "--model=out/model", "--input=stays.csv"
    command(place, "predict", *given, "--output=new/risks/all.csv")
    command(place, "evaluate", *given, "--workdir=new/evaluated")
    command(place, "recalibrate", *given, "--output=new/site")
    assert private_names(place / "new") == {"risks", "evaluated", "site"}


def test_a_thcm_run_keeps_its_vectors_and_replies_beside_its_model(place):
    with MockServer(lambda call: completion({"propositions": [call.prompt[-30:]]})) as server:
        asking = [f"--config.llm.endpoint={server.url}", "--config.llm.model=mock"]
        finish(start_run("thcm", place, "out", "--config.extractor=llm", *asking))
        assert private_names(place / "out/cache") == {"replies", "token-states-v1"}
        assert len(private_names(place / "out/model")) == 2
        given = "--model=out/model", "--input=admissions.csv", "--output=new/codes.csv"
        asking = [flag.replace("config.llm.", "llm_") for flag in asking]
        command(place, "predict", *given, "--graphs=new/graphs", *asking)
    assert "checkpoints" in private_names(place / "out")
    assert private_names(place / "new") == {"codes.csv", "graphs"}


def test_the_folds_share_one_cache_in_their_folder(place):
    command(place, "cross_validate", *FROZEN, "--folds=3", "--workdir=out")
    assert "tables.md" in private_names(place / "out")
    assert list((place / "out").rglob("mean-states-v1")) == [place / "out/cache/mean-states-v1"]


def test_python_writes_only_private_files_where_it_is_told(place):
    table, labels, _ = toy_cohort(120)
    out, watching = place / "out", [TensorBoard(place / "out/events")]
    settings = dict(recipe="paper", lora_targets="v_proj", num_layers=1, epochs=1, verbose=False)
    (out / "steps").mkdir()
    (out / "model").mkdir()
    model = CalmClassifier(
        place / "decoder", checkpoint_dir=out / "steps", callbacks=watching, **settings
    ).fit(table, labels)
    model.save(out / "model")
    model.export_adapters(out / "adapters")
    for name in ("events", "steps", "model", "adapters"):
        assert private_names(out / name)


def test_repeated_fits_in_python_read_each_text_once(place, monkeypatch):
    pool, read = Encoder._pool_by_mean, []

    def recording(encoder, lines, *arguments):
        read.extend(lines)
        return pool(encoder, lines, *arguments)

    monkeypatch.setattr(Encoder, "_pool_by_mean", recording)
    table, labels, _ = toy_cohort(120)
    base = save_checkpoint(place / "other", seed=104)
    for seed in (0, 1):
        settings = dict(lora_targets="none", kinds={"state": "text"}, bags=1, verbose=False)
        CalmClassifier(base, seed=seed, **settings).fit(table, labels)
    assert sorted(read) == [("state:", text) for text in ("calm", "restless", "very drowsy")]


def test_a_run_does_not_replace_a_model_that_was_edited(place):
    command(place, "run", *FROZEN, "--workdir=out")
    model = CalmClassifier.load(place / "out/model")
    model.drop_component("colour")
    model.save(place / "out/model")
    (place / "out/metrics.json").unlink()
    again = start("experiments.run", *FROZEN, "--workdir=out", cwd=place)
    assert "holds a model with your edits" in finish(again, status=1)[0]
    assert json.loads((place / "out/model/model.json").read_text())["model"]["edits"]
