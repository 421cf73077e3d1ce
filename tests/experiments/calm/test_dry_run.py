import re
import shutil

import pandas as pd
import pytest
from transformers import AutoTokenizer

from common_jax.errors import InputError
from experiments.calm.run import describe
from experiments.configs import calm_table

STORY = " ".join(["well"] * 40)


@pytest.fixture
def config(tiny_checkpoint, tmp_path):
    """Its backbone has no weights."""
    backbone = tmp_path / "backbone"
    shutil.copytree(tiny_checkpoint, backbone, ignore=shutil.ignore_patterns("*.safetensors"))
    rows = [(f"HPI: {STORY}\nPlan: rest {n}", ["home", "morgue"][n % 2], n % 2) for n in range(90)]
    pd.DataFrame(rows, columns=["note", "went", "died"]).to_csv(tmp_path / "t.csv", index=False)
    config = calm_table.get_config(str(tmp_path / "t.csv"))
    config.data.update(label="died", text="note")
    config.backbone.name, config.model.recipe = str(backbone), "paper"
    return config


def test_a_dry_run_counts_tokens_and_warns_without_the_weights(config):
    config.backbone.max_segment_tokens = 40
    printed = describe(config)
    tokenizer = AutoTokenizer.from_pretrained(config.backbone.name)
    tokens = len(tokenizer.encode(f"present illness: {STORY}")) + 1
    assert "90 of 90 notes (100.0%) give two or more sections" in printed
    assert re.search(rf"present illness +90 +{tokens} +{tokens} +{tokens} +90\n", printed)
    assert f"(90 in 'present illness'), which leaves out {90 * (tokens - 40):,} tokens" in printed
    assert "'went' gives the label away" in printed


def test_a_dry_run_names_each_kind_and_cuts_no_text_that_is_read_in_pieces(config):
    config.model.recipe, config.backbone.max_segment_tokens = "auto", 40
    printed = describe(config)
    assert re.search(r"Kinds\n.*present illness +constant\n.*went +category", printed, re.S)
    assert "in pieces of 40" in printed
    assert "leaves out" not in printed


def test_a_dry_run_lists_the_warnings_of_reading(config):
    pulses = ["??", "#VALUE!", *range(60, 148)]
    frame = pd.read_csv(config.data.path).assign(pulse=pulses, heat="37°")
    frame.to_csv(config.data.path, index=False, encoding="cp1252")
    listed = describe(config).partition("\nWarnings\n")[2]
    for warning in ("read as Windows-1252", "'??'", "'#VALUE!'"):
        assert warning in listed


def test_a_dry_run_says_that_a_black_box_would_lose_the_end_of_its_records(config):
    config.model.variant, config.backbone.max_record_tokens = "black_box", 100
    assert "cut to 100 tokens (90 in 'whole record')" in describe(config)


@pytest.mark.parametrize(
    ("model", "message"),
    [({"variant": "CALM"}, "variant must be"), ({"variant": "calm2", "pairs": "a & b"}, "not two")],
)
def test_a_dry_run_refuses_what_the_run_would(config, model, message):
    config.model.update(model)
    with pytest.raises(InputError, match=message):
        describe(config)
