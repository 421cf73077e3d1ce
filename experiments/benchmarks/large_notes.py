"""Times the MIMIC-III reader on a generated NOTEEVENTS.csv.gz of full size.

    python -m experiments.benchmarks.large_notes [--rows=2000000]

It builds the cohort from a tenth of the rows, from all of them, and again from the cache, each in
a process of its own. The files take about 1.5 GB in the temporary folder while it runs.
"""

import csv
import gzip
import io
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import flags

from common_jax.errors import InputError
from experiments.command_line.command import run_command

BLOCK_ROWS, BLOCK_SUMMARIES = 1000, 30

_HEADER = "ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CATEGORY,DESCRIPTION,ISERROR,TEXT"
_OTHER_NOTE_LINES = 30
_SUMMARY_LINES = {
    "Allergies": 1,
    "Chief Complaint": 1,
    "History of Present Illness": 32,
    "Past Medical History": 10,
    "Social History": 3,
    "Family History": 1,
    "Physical Exam": 14,
    "Pertinent Results": 40,
    "Brief Hospital Course": 50,
    "Medications on Admission": 8,
    "Discharge Medications": 16,
    "Discharge Instructions": 10,
}
_READ = """
import sys
from common_jax.data.cohorts.sources import read_cohort
print(len(read_cohort("mimic", sys.argv[1])))
"""


def write_large_notes(folder: Path, rows: int) -> int:
    """Writes NOTEEVENTS and ADMISSIONS, and returns the bytes of the notes before compression.

    A block is two gzip members: distinct discharge summaries, and other notes. Every block repeats
    the latter, which saves compressing them and spares the reader nothing.
    """
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(900)]
    openings = [""] * 16 + ["HEENT: ", "Abd: ", '"Ok", ', "[**2101-1-2**] "]
    lines = [rng.choice(openings) + " ".join(rng.choices(words, k=8)) for _ in range(20_000)]

    def text(length: int) -> str:
        return "\n".join(rng.choices(lines, k=length))

    def summary(stay: int) -> Sequence[object]:
        note = "\n\n".join(f"{name}:\n{text(length)}" for name, length in _SUMMARY_LINES.items())
        return stay, stay, stay, "2101-01-02", "Discharge summary", "Report", "", note

    others = _csv(
        (0, 1, 1, "2101-01-01", "Nursing", "Report", "", text(_OTHER_NOTE_LINES))
        for _ in range(BLOCK_ROWS - BLOCK_SUMMARIES)
    )
    packed_others, size = gzip.compress(others), 0
    stays = range(1, rows // BLOCK_ROWS * BLOCK_SUMMARIES + 1)
    folder.mkdir()
    with (folder / "NOTEEVENTS.csv.gz").open("wb") as file:
        file.write(gzip.compress(f"{_HEADER}\n".encode()))
        for first in range(0, len(stays), BLOCK_SUMMARIES):
            summaries = _csv(map(summary, stays[first : first + BLOCK_SUMMARIES]))
            file.write(gzip.compress(summaries, compresslevel=1) + packed_others)
            size += len(summaries) + len(others)
    admissions = [(stay, stay, "EMERGENCY", stay % 3 == 0) for stay in stays]
    header = ("SUBJECT_ID", "HADM_ID", "ADMISSION_TYPE", "HOSPITAL_EXPIRE_FLAG")
    (folder / "ADMISSIONS.csv").write_bytes(_csv([header, *admissions]))
    return size


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _measure(name: str, folder: Path, cache: Path) -> None:
    environment = os.environ | {"CALM_CACHE": str(cache)}
    started = time.perf_counter()
    command = [sys.executable, "-c", _READ, str(folder)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as reader:
        _, status, usage = os.wait4(reader.pid, 0)
        if status or reader.stdout is None:
            raise RuntimeError(f"The reader failed on {folder}.")
        records = int(reader.stdout.read())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{name}: {records:,} records in {time.perf_counter() - started:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), peak memory {peak / 1e9:.2f} GB",
        flush=True,
    )


def main() -> None:
    if (most := flags.FLAGS.rows) < 100 * BLOCK_ROWS or most % (10 * BLOCK_ROWS):
        raise InputError("--rows must be a multiple of 10,000, and at least 100,000.")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (most // 10, most):
            folder, cache = Path(scratch, str(rows)), Path(scratch, "cache")
            size = write_large_notes(folder, rows)
            packed = (folder / "NOTEEVENTS.csv.gz").stat().st_size
            name = f"{rows:,} rows, {size / 1e9:.2f} GB ({packed / 1e9:.2f} GB gzipped)"
            _measure(name, folder, cache)
        _measure("Again, from the cache", folder, cache)


if __name__ == "__main__":
    flags.DEFINE_integer("rows", 2_000_000, "The rows of the larger file.")
    run_command(main)
