import json

import numpy as np
import pytest

from experiments.benchmarks.calm import pairs
from experiments.benchmarks.suites import run_suite


@pytest.mark.slow
def test_calm2_starts_from_calms_logits_and_is_timed_against_it(
    tiny_config, tmp_path, local_workers
):
    given = {"model": tiny_config, "layers": 1, "records": 2, "repeats": 3, "steps": 1}
    report = run_suite("pairs", given, tmp_path / "out.json")
    section = json.loads(report.path.read_text())["sections"]["pairs"]
    assert [row["status"] for row in section["rows"]] == ["ok", "ok"]
    calm, calm2 = (np.array(row["milliseconds"]["rounds"]) for row in section["rows"])
    assert section["figures"][pairs.RATIO] == pytest.approx(np.median(calm2 / calm))
