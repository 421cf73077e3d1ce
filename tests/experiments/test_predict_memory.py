"""The peak memory of `predict` on a file, and on one ten times as long."""

import multiprocessing.util
import re
from pathlib import Path

import pandas as pd
import pytest

from tests import tiny_runs
from tests.forked import start
from tests.processes import finish

ROWS = 10_000


def print_peak():
    print(Path("/proc/self/status").read_text(), flush=True)


def print_peak_at_the_end():
    multiprocessing.util.Finalize(None, print_peak, exitpriority=0)


def write_rows(kind, count, sign, path):
    """No two rows have the same text, and each has 2 kB in a column that the model ignores."""
    if kind == "calm":
        table = tiny_runs.stays(count)
        table["colour"] += table["stay"]
    else:
        few = tiny_runs.admissions(50).groupby("patient_id").head(2)
        copies = range(count // len(few))
        table = pd.concat(few.assign(patient_id=f"{n}-" + few["patient_id"]) for n in copies)
        table["note"] = [f"Chief Complaint: {sign} for {n} days." for n in range(len(table))]
        table = table.sample(frac=1, random_state=0)
    table.assign(remarks="x" * 2000).to_csv(path, index=False)
    return len(table) if kind == "calm" else table["patient_id"].nunique()


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
@pytest.mark.parametrize("kind", ["calm", "thcm"])
def test_ten_times_the_rows_take_no_more_memory(kind, tmp_path):
    home = tiny_runs.furnish(tmp_path)
    finish(tiny_runs.start_run(kind, home, "run"))

    def peak_megabytes(rows, sign):
        """A `sign` of its own makes BERT run, which it does not for texts in its cache."""
        expected = write_rows(kind, rows, sign, home / "new.csv")
        flags = "--model=run/model", "--input=new.csv", "--output=out.csv", "--chunk_rows=2000"
        (log,) = finish(start(tiny_runs.PREDICT, *flags, cwd=home, before=print_peak_at_the_end))
        (home / "new.csv").unlink()
        assert len(pd.read_csv(home / "out.csv", usecols=[0])) == expected
        return int(re.search(r"VmHWM:\s+(\d+) kB", log)[1]) / 1024

    peak_megabytes(ROWS, "Pain")  # compiling takes memory of its own
    small, large = peak_megabytes(ROWS, "Rash"), peak_megabytes(10 * ROWS, "Gout")
    print(f"{kind}: {small:.0f} MiB for {ROWS:,} rows, {large:.0f} MiB for {10 * ROWS:,}")
    assert large < 1.05 * small
