import re
import shutil

import pandas as pd
from transformers import AutoTokenizer

from experiments.calm.dry_run import dry_run
from experiments.configs import calm_table


def test_a_dry_run_counts_tokens_and_warns_without_the_weights(tiny_checkpoint, tmp_path, capsys):
    backbone = tmp_path / "backbone"
    shutil.copytree(tiny_checkpoint, backbone, ignore=shutil.ignore_patterns("*.safetensors"))
    story = " ".join(["well"] * 40)
    rows = [(f"HPI: {story}\nPlan: rest {n}", ["home", "morgue"][n % 2], n % 2) for n in range(90)]
    pd.DataFrame(rows, columns=["note", "went", "died"]).to_csv(tmp_path / "t.csv", index=False)
    config = calm_table.get_config(str(tmp_path / "t.csv"))
    config.data.update(label="died", text="note")
    config.backbone.update(name=str(backbone), max_segment_tokens=30)
    dry_run(config)

    printed = capsys.readouterr().out
    tokens = len(AutoTokenizer.from_pretrained(backbone).encode(f"present illness: {story}")) + 1
    assert "90 of 90 notes (100.0%) give two or more sections" in printed
    assert re.search(rf"present illness +90 +{tokens} +{tokens} +{tokens} +90\n", printed)
    assert f"Heavy truncation: 'present illness' loses {90 * (tokens - 30):,} of" in printed
    assert "Heavy truncation: 'plan'" not in printed
    assert "'went' gives the label away" in printed
