"""The file by which a folder of generated data says that it is not real."""

from pathlib import Path

SYNTHETIC_MARKER = "SYNTHETIC.json"


def is_synthetic(folder: Path) -> bool:
    return (folder / SYNTHETIC_MARKER).exists()
