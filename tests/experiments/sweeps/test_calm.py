"""The sweep's choices, on runs that are made up; then one small sweep that trains."""

import contextlib
import json

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from common_jax.errors import InputError
from experiments.configs.defaults import calm_config
from experiments.running import runner
from experiments.sweeps.calm import CalmGrid, read_tuning, selected, sweep_calm
from experiments.sweeps.calm_tables import write_tables
from tests import tiny_runs
from tests.forked import start
from tests.processes import finish

METRICS = ("auc_pr", "auc_roc", "f1")


@pytest.fixture
def made_up_runs(monkeypatch):
    """Validation prefers 2e-4 on average, though not on seed 0. Test prefers 5e-4."""
    configs = {}
    validation = {1e-4: (0.6, 0.2), 2e-4: (0.5, 0.5), 5e-4: (0.1, 0.1)}

    def run(config, folder):
        configs[folder], rate = config, config.train.learning_rate
        scores = {"validation": validation[rate][config.seed], "test": 1000 * rate}
        folder.mkdir(parents=True)
        metrics = {split: dict.fromkeys(METRICS, score) for split, score in scores.items()}
        metrics["baselines"] = {"tfidf": dict.fromkeys(METRICS, (0.2, 0.4)[config.seed])}
        (folder / "metrics.json").write_text(json.dumps(metrics | {"synthetic": True}))

    monkeypatch.setattr(runner, "run_config", run)
    return configs


def test_the_default_settings_are_those_of_the_papers_appendix():
    found = [tuple(setting.values()) for setting in read_tuning(None, []).values()]
    assert found == [
        *[(1e-4, 8, 16), (1e-4, 8, 32), (1e-4, 16, 16), (1e-4, 16, 32)],
        *[(2e-4, 8, 16), (2e-4, 16, 32), (5e-4, 8, 32), (5e-4, 16, 16)],
    ]


def test_a_student_learns_from_its_seeds_black_box_chosen_on_validation(made_up_runs, tmp_path):
    settings = read_tuning(["C2", "C5", "C7"], [])
    grid = CalmGrid(["distill"], ["a/b", "../c"], settings, [0, 1], distill_alphas=[0.4])
    trials = sweep_calm(calm_config("table", "x.csv"), grid, tmp_path)
    assert len(made_up_runs) == 2 * 2 * 3 * 2
    assert all(tmp_path in folder.resolve().parents for folder in made_up_runs)
    assert selected(trials).setting == "C5"
    teachers = {str(folder): config for folder, config in made_up_runs.items()}
    students = [config for config in made_up_runs.values() if config.model.variant == "distill"]
    assert len(students) == 12
    for student in students:
        teacher = teachers[student.model.teacher]
        assert (teacher.model.variant, teacher.train.learning_rate) == ("black_box", 2e-4)
        assert (teacher.seed, teacher.backbone.name) == (student.seed, student.backbone.name)


def test_every_pair_of_rank_and_weight_meets_every_tuned_value(made_up_runs, tmp_path):
    settings = read_tuning(["config"], ["train.epochs=1,2", "lora.targets=mlp"])
    grid = CalmGrid(["calm2"], ["a"], settings, [0], pair_ranks=[8, 16], pair_weights=[0.1, 0.5])
    sweep_calm(calm_config("table", "x.csv"), grid, tmp_path)
    assert sorted(
        (c.model.pair_rank, c.model.pair_weight, c.train.epochs, c.lora.targets)
        for c in made_up_runs.values()
    ) == [(r, beta, n, "mlp") for r in (8, 16) for beta in (0.1, 0.5) for n in (1, 2)]


@pytest.mark.parametrize(
    ("variant", "names", "tuned", "message"),
    [
        ("calm3", ["C1"], [], "--variants has 'calm3'"),
        ("calm", ["C9"], [], "--settings has 'C9'"),
        ("calm", ["C1"], ["train.epochs"], "KEY=A,B"),
        ("calm", ["C1"], ["seed=1,2"], "flag of its own"),
        ("calm", ["C1"], ["lora.rank=4"], "set already"),
        ("calm", ["C1"], ["train.epoch=1"], "Cannot set train.epoch"),
        ("calm", ["C1"], ["train.epochs=1,many"], "Cannot set train.epochs to 'many'"),
    ],
)
def test_a_bad_grid_runs_nothing(made_up_runs, tmp_path, variant, names, tuned, message):
    with pytest.raises(InputError, match=message):
        grid = CalmGrid([variant], ["a"], read_tuning(names, tuned), [0])
        sweep_calm(calm_config("table", "x.csv"), grid, tmp_path)
    assert not made_up_runs


@pytest.mark.parametrize(
    ("key", "variants", "settings", "refused"),
    [
        ("train.learning_rate", ["calm"], ["C1", "C2"], True),
        ("train.learning_rate", ["calm"], ["C1", "config"], False),
        ("model.variant", ["calm"], ["C1"], True),
        ("model.pair_rank", ["calm", "calm2"], ["C1"], True),
        ("model.pairs", ["calm", "calm2"], ["C1"], False),
    ],
)
def test_a_given_key_that_the_grid_would_overwrite_is_refused(
    made_up_runs, tmp_path, key, variants, settings, refused
):
    grid = CalmGrid(variants, ["a"], read_tuning(settings, []), [0])
    refusal = pytest.raises(InputError, match=f"--config.{key} has no effect")
    with refusal if refused else contextlib.nullcontext():
        sweep_calm(calm_config("table", "x.csv"), grid, tmp_path, [key])
    assert bool(made_up_runs) != refused


def test_the_baseline_is_a_mean_over_seeds_as_the_models_are(made_up_runs, tmp_path):
    grid = CalmGrid(["calm"], ["a|b"], read_tuning(["C5"], []), [0, 1])
    write_tables(sweep_calm(calm_config("table", "x.csv"), grid, tmp_path), "data", tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["AUC-PR"].tolist() == pytest.approx([0.2, 0.3])
    assert r"| a\|b " in (tmp_path / "tables.md").read_text()


def test_a_sweeps_tables_agree_with_its_predictions_and_a_second_sweep_trains_nothing(tmp_path):
    home = tiny_runs.furnish(tmp_path)
    flags = [*tiny_runs.FLAGS["calm"], "--config.train.epochs=1", "--workdir=sweep"]
    flags += ["--variants=calm2,distill", "--settings=C7", "--pair_ranks=2", "--pair_weights=0.5"]
    flags += ["--distill_alphas=0.4"]
    finish(start("experiments.sweep", *flags, cwd=home))

    def auc_pr(pattern):
        (path,) = (home / "sweep").glob(f"*/{pattern}/**/seed-0/predictions.csv")
        table = pd.read_csv(path)
        return pytest.approx(average_precision_score(table["label"], table["probability"]))

    def first_row(name):
        return pd.read_csv(home / "sweep" / f"{name}.csv").iloc[0]

    assert first_row("table1")["Black box AUC-PR"] == auc_pr("black_box")
    assert first_row("table2")["CALM² R=2 beta=0.5"] == auc_pr("calm2*")
    assert first_row("table3")["CALM-Distill alpha=0.4"] == auc_pr("distill*")
    gap = first_row("table3")["CALM-Distill alpha=0.4"] - first_row("table3")["Black box"]
    assert f"| {gap:+z.3f} (" in (home / "sweep" / "tables.md").read_text()

    (runs,) = (path for path in (home / "sweep").iterdir() if path.is_dir())
    before = tiny_runs.snapshot(runs)
    finish(start("experiments.sweep", *flags, cwd=home))
    assert tiny_runs.snapshot(runs) == before


@pytest.mark.slow
def test_a_thcm_sweep_compares_a_variant_with_the_model_without_a_graph(tmp_path):
    home = tiny_runs.furnish(tmp_path)
    flags = [*tiny_runs.FLAGS["thcm"], "--config.train.epochs=1", "--workdir=sweep"]
    finish(start("experiments.sweep", *flags, "--variants=full,no_graph", cwd=home))
    full, no_graph = (
        json.loads((home / "sweep" / name / "seed-0/metrics.json").read_text())["test"]
        for name in ("full", "no_graph")
    )
    gaps = pd.read_csv(home / "sweep/differences.csv").set_index("metric")["difference"]
    assert gaps["recall_at_10"] == pytest.approx(full["recall_at_10"] - no_graph["recall_at_10"])
