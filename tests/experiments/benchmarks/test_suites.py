import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from common_jax.backbones.decoder.spec import read_spec
from common_jax.errors import InputError
from experiments.benchmarks import accelerator, accuracy
from experiments.benchmarks.attention import suite as attention
from experiments.benchmarks.calm import in_jax, scaling, throughput
from experiments.benchmarks.model_configs import model_config
from experiments.benchmarks.reporting.report import check_report_path
from experiments.benchmarks.settings import STUDIES, SUITES, Settings, check_flags, choose_settings
from experiments.benchmarks.suites import run_suite
from tests.forked import start
from tests.processes import finish
from tests.tiny_bert import save_bert

SMALL = {"layers": 1, "records": 2, "sample_records": 2, "scored_records": 6, "repeats": 2}


@pytest.fixture
def run(tiny_config, tmp_path):
    def run(suite, **given):
        report = run_suite(suite, SMALL | {"model": tiny_config} | given, tmp_path / "out.json")
        check_report_path(report.path)  # A second run may replace what the first wrote.
        return report, json.loads(report.path.read_text())

    return run


def by_contender(document, section):
    return {row["contender"]: row for row in document["sections"][section]["rows"]}


def plots(report):
    return {path.stem.removeprefix("out-") for path in report.path.parent.glob("*.png")}


def test_the_accelerator_suite_checks_the_kernel_and_then_compares(run, local_workers, monkeypatch):
    monkeypatch.setattr(accelerator, "CASES", accelerator.CASES[1:2])
    report, document = run("accelerator", row_tokens=64, shapes=("questions",))
    sections = document["sections"]
    assert (document["format_version"], document["finished"]) == (1, True)
    assert {"jax", "torch", "peft"} <= set(document["versions"])
    assert list(sections) == ["kernels", "attention", "training", "scoring"]
    assert {row["status"] for section in sections.values() for row in section["rows"]} == {"ok"}
    assert plots(report) == {"attention", "training", "scoring"}
    assert "| PEFT, padded " in report.path.with_suffix(".md").read_text()
    assert len(sections["attention"]["figures"]) == 4

    rows, figures = by_contender(document, "training"), sections["training"]["figures"]
    rate = {name: row["tokens_per_second"]["median"] for name, row in rows.items()}
    fastest = max(rate["grouped"], rate["padded"])
    assert figures["questions: speed-up over the fastest PEFT form"] == rate["ours"] / fastest
    assert rows["ours"]["own_saving"] == rows["ours"]["sharing_saving"] > 1.5
    assert rows["grouped"]["own_saving"] == 1
    ceiling = max(document["ceiling_flops_per_second"].values())
    assert rows["ours"]["utilisation"] == rows["ours"]["flops_per_second"] / ceiling


def test_a_wrong_kernel_is_a_fault_and_is_not_timed(run, local_workers, monkeypatch):
    def wrong_when_tiled(q, k, v, layout, scale, window, kernel, interpret):
        return q * k.mean() * v.mean() * (1 if kernel == "reference" else 1.01)

    monkeypatch.setattr(accelerator, "unchecked_attention", wrong_when_tiled)
    monkeypatch.setattr(accelerator, "CASES", accelerator.CASES[-1:])
    report, document = run("accelerator", row_tokens=64)
    assert list(document["sections"]) == ["kernels"]
    assert "wrong in out" in report.faults()[0]


def test_at_the_deadline_a_run_stops_and_says_so(run):
    _, document = run("accelerator", deadline=1)
    assert not document["finished"]
    assert {row["status"] for row in document["sections"]["kernels"]["rows"]} == {"skipped"}


def test_scoring_labels_every_sample(run, local_workers):
    _, document = run("scoring", contenders=("packed", "unshared", "distinct"), precisions=())
    rows = by_contender(document, "scoring")
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert rows["ours"]["sample"] is None
    assert rows["packed"]["sample"] == "2 of 6 records"
    assert rows["unshared"]["sample"].endswith("of 6 records")
    assert rows["distinct"]["sample"].startswith("82 of")
    assert rows["unshared"]["own_saving"] == 1 < rows["distinct"]["own_saving"]
    assert rows["distinct"]["own_saving"] < rows["ours"]["own_saving"]


def test_attention_includes_ten_times_the_tokens_and_a_tree(run, local_workers, monkeypatch):
    cases = []
    monkeypatch.setattr(attention, "compare", lambda _, given, *__: cases.extend(given))
    run("attention")
    assert {("notes", 8192, True), ("notes", 81920, True), ("tree", 2048, True)} <= set(cases)


@pytest.mark.slow
def test_scaling_reports_each_virtual_devices_tokens_and_traffic(run):
    report, document = run("scaling", devices=2, records=1, studies=("weak",), repeats=1)
    assert not report.faults()
    row = by_contender(document, "scaling")["ours"]
    assert "not speed-up" in row["device_note"]
    assert len(row["device_tokens"]) == 2
    # A record to each device, so only questions that start alike by chance share anything.
    assert sum(row["device_tokens"]) == pytest.approx(row["step_tokens"], rel=0.01)
    assert row["collectives"]["all-reduce"]["bytes"] > 4 * 41 * 32 * 2  # the heads, at least
    assert plots(report) == {"devices"}


def test_scaling_keeps_a_point_that_dense_attention_cannot_run(run, local_workers, monkeypatch):
    def outputs(self):
        if self._decoder.execution.attention == "reference" and self._packer.token_budget > 64:
            raise MemoryError("too large")
        return [np.ones(2)]

    monkeypatch.setattr(in_jax.Training, "outputs", outputs)
    report, document = run("scaling", studies=("row",), rows=(64, 128), repeats=1)
    rows = document["sections"]["scaling"]["rows"]
    assert [(row["at"], row["contender"], row["status"]) for row in rows] == [
        (64, "ours", "ok"),
        (64, "dense", "ok"),
        (128, "ours", "ok"),
        (128, "dense", "failed"),
    ]
    assert [row.get("step_tokens") for row in rows] == [64, 64, 128, None]
    assert plots(report) == {"rows"}
    assert not report.faults()


def test_an_exponent_is_the_slope_over_the_last_points_that_ran():
    def point(at, status="ok"):
        measured = {"milliseconds": {"median": max(at, 4) ** 2}, "peak_bytes": 7 * at}
        return {"study": "row", "label": "dense", "at": at, "status": status} | measured

    rows = [*map(point, (1, 4, 8, 32)), point(64, "failed") | {"peak_bytes": 1}]
    assert list(dict(scaling.exponents(rows)).values()) == pytest.approx([2, 1])


def test_the_headline_is_against_the_fastest_peer_at_any_precision():
    def row(name, framework, rate):
        figures = {"tokens_per_second": {"median": rate}, "peak_bytes": 1, "utilisation": None}
        return {
            "contender": name,
            "framework": framework,
            "status": "ok",
            "sharing_saving": 1,
        } | figures

    rows = [row("ours", "jax", 9), row("grouped", "torch", 6), row("grouped", "torch", 3)]
    figures = throughput._ratios([*rows, row("ours", "jax", 12), row("padded", "torch", 4)])
    assert figures["speed-up over the fastest PEFT form"] == 2


@pytest.fixture
def labelled_config(tmp_path, tiny_checkpoint):
    words = np.random.default_rng(0).choice(["well", "ill", "tired", "pale"], (400, 6))
    table = pd.DataFrame({"note": map(" ".join, words), "died": 1 * (words == "ill").any(axis=1)})
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "from experiments.configs import calm_table\n"
        "def get_config(path):\n"
        "    config = calm_table.get_config(path)\n"
        f"    config.data.label, config.backbone.name = 'died', {str(tiny_checkpoint)!r}\n"
        "    config.model.bags = 2\n"
        "    return config\n"
    )
    return f"{tmp_path / 'mine.py'}:{tmp_path / 'table.csv'}"


def test_accuracy_counts_more_flops_for_more_records_and_marks_a_failure(run, labelled_config):
    given = {"depths": (1, 99), "tuned_depths": (), "shares": (0.5, 1.0)}
    report, document = run("accuracy", data=labelled_config, **given)
    half, whole, *too_deep = document["sections"]["accuracy"]["rows"]
    assert 1.5 < whole["flops"] / half["flops"] < 2.2
    assert whole["interval"][0] <= whole["auc_pr"] > 0.95
    assert [row["status"] for row in too_deep] == ["failed"] * 2
    assert plots(report) == {"accuracy"}


def test_accuracy_reads_with_its_own_backbone_if_the_config_names_none(
    run, labelled_config, tiny_checkpoint, monkeypatch
):
    config = Path(labelled_config.partition(":")[0])
    config.write_text(config.read_text().replace(str(tiny_checkpoint), "auto"))
    monkeypatch.setattr(accuracy, "SMALL_BACKBONE", str(tiny_checkpoint))
    report, document = run(
        "accuracy", data=labelled_config, depths=(1,), tuned_depths=(), shares=(1.0,)
    )
    assert report.subject.startswith(str(tiny_checkpoint))
    assert [row["status"] for row in document["sections"]["accuracy"]["rows"]] == ["ok"]


def test_all_readers_give_the_same_states_and_int8_shows_its_error(
    run, local_workers, labelled_config, tmp_path
):
    given = {"backbone": str(save_bert(tmp_path / "bert")), "records": 20, "precisions": ()}
    report, document = run("reading", data=labelled_config, **given)
    rows = by_contender(document, "reading")
    assert not report.faults()
    assert max(rows[name]["term_error"] for name in ("alone", "grouped", "onnx")) < 1e-3
    assert rows["int8"]["term_error"] > 1e-3
    assert rows["onnx"]["fused_operators"]["Attention"] == 1
    assert "serial share" in document["sections"]["reading"]["figures"]


def test_peft_tunes_the_same_top_layers(run, local_workers):
    given = {"layers": 2, "tuned_layers": 1, "shapes": ("notes",), "precisions": ()}
    _, document = run("training", contenders=("grouped",), repeats=1, **given)
    rows = by_contender(document, "training")
    assert rows["grouped"]["relative_error"] < 1e-4
    assert rows["ours"]["utilisation"] is None


@pytest.mark.slow
def test_both_sides_finish_both_jobs(run, labelled_config, tiny_checkpoint):
    _, document = run("job", data=labelled_config, backbone=str(tiny_checkpoint), repeats=1)
    rows = document["sections"]["job"]["rows"]
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert min(row["auc_pr"] for row in rows[:2]) > 0.95


@pytest.mark.slow
def test_every_convex_fit_learns_and_random_states_come_near_their_truth(
    run, labelled_config, tiny_checkpoint
):
    given = {"random_records": 2000, "random_width": 16, "earlier": str(Path.cwd()), "repeats": 1}
    _, document = run("fit", data=labelled_config, backbone=str(tiny_checkpoint), **given)
    *on_the_table, random = document["sections"]["fit"]["rows"]
    assert [row["auc_pr"] > 0.95 for row in on_the_table] == [True] * 4
    assert random["auc_pr"] > 0.85 * random["true_auc_pr"]


@pytest.mark.slow
def test_latency_times_two_records_and_two_processes(run, labelled_config, tiny_checkpoint):
    _, document = run("latency", data=labelled_config, backbone=str(tiny_checkpoint), calls=5)
    rows = document["sections"]["latency"]["rows"]
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert rows[0]["compiles"] == 0


def test_scaling_changes_one_thing_at_a_time():
    points = scaling.points(Settings(records=2), 4)
    study = {name: [point for point in points if point.study == name] for name in STUDIES}
    assert [(p.mesh[0], p.records) for p in study["weak"]] == [(1, 2), (2, 4), (4, 8)]
    assert [(p.mesh[0], p.records) for p in study["strong"]] == [(1, 8), (2, 8), (4, 8)]
    assert [p.mesh for p in study["fsdp"] + study["tensor"][1:]][2:] == [(1, 4, 1), (1, 1, 3)]
    assert [sum(p.lengths) for p in study["row"]] == [1024, 4096, 16384, 32768, 65536]
    assert [(sum(p.lengths), max(p.lengths)) for p in study["imbalance"]] == [
        (512, 64),
        (512, 256),
        (512, 448),
    ]


def test_a_plan_counts_the_weights_and_says_whether_the_step_fits(run, tiny_config):
    report, document = run("plan", accelerator="cpu", token_budget=64)
    accumulate, apply, score = document["sections"]["plan"]["rows"]
    spec = read_spec(model_config(tiny_config))
    layer = 32 * (2 * 64 + 2 * 32 + 3 * 48) + 2 * 32 + 2 * 16
    standardiser = 4 * 41 * (32 + 1)
    assert accumulate["weight_bytes"] == 2 * (spec.vocab_size * 32 + 32 + layer) + standardiser
    assert accumulate["temporary_bytes"] > score["temporary_bytes"]
    assert accumulate["fits"]
    assert apply["collectives"] == {}
    assert plots(report) == {"memory"}


def test_defaults_follow_the_device_and_yield_to_flags():
    cpu, gpu = (choose_settings("training", p, {"records": 4}) for p in ("cpu", "gpu"))
    assert (cpu.model, cpu.layers, cpu.dtype, cpu.records) == ("SmolLM2-135M", 6, "float32", 4)
    assert (gpu.model, gpu.layers, gpu.dtype, gpu.records) == ("Qwen3-0.6B", 0, "bfloat16", 4)
    assert 0 < choose_settings("accelerator", "gpu", {}).deadline < 8 * 60


@pytest.mark.parametrize(
    ("suite", "given", "message"),
    [
        ("training", {"contenders": ("peft",)}, "--contenders has 'peft'"),
        ("training", {"contenders": ("sdpa",)}, "--contenders has 'sdpa'"),
        ("training", {"contenders": ("varlen",)}, "--contenders has 'varlen'"),
        ("thcm", {"contenders": ("tuned", "grouped")}, "--contenders has 'grouped'"),
        ("scoring", {"shapes": ("images",)}, "--shapes has 'images'"),
        ("scaling", {"studies": ("width",)}, "--studies has 'width'"),
        ("plan", {"accelerator": "cpu", "fsdp": 2}, "does not divide --devices=1"),
    ],
)
def test_bad_settings_name_their_flag(run, local_workers, suite, given, message):
    with pytest.raises(InputError, match=message):
        run(suite, **given)


def test_every_setting_is_some_suites_flag_and_the_others_refuse_it():
    fields = {field.name for field in dataclasses.fields(Settings)} - {"platform"}
    assert {name for suite in SUITES.values() for name in suite.flags} == fields
    check_flags("plan", ["fsdp"])
    with pytest.raises(InputError, match="--fsdp has no effect on the training suite"):
        check_flags("training", ["records", "fsdp"])


@pytest.mark.parametrize(
    ("suite", "message"),
    [("training", "Error: Unknown model 'Qwen9'"), ("thcm", "Error: --model has no effect")],
)
def test_the_command_reports_bad_input_without_a_traceback(suite, message, tmp_path):
    command = start("experiments.benchmark", f"--suite={suite}", "--model=Qwen9", cwd=tmp_path)
    (output,) = finish(command, status=1)
    assert message in output
    assert "Traceback" not in output
