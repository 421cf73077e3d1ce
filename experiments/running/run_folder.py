"""A run folder's `config.json`, which says whose work the folder holds."""

import hashlib
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from common_jax.errors import InputError
from common_jax.files import read_json, remove_drafts, write_json
from common_jax.stored_model import read_model
from common_jax.training.identity import differences, run_identity
from common_jax.training.mesh import make_mesh
from experiments.running.hosts import is_writer, wait_for_hosts
from experiments.running.versions import package_versions

FORMAT_VERSION = 1

_CONFIG, _METRICS = "config.json", "metrics.json"
_WORK = (_METRICS, "predictions.csv", "report.html", "model/*", "checkpoints/**/*.safetensors")


class AlreadyFinished(Exception):
    """The folder holds all the outputs of this very run."""


def is_finished(folder: Path) -> bool:
    """Whether `metrics.json` is there, which a run writes last."""
    return (folder / _METRICS).is_file()


def claim_folder(folder: Path, config: ConfigDict, data_fingerprint: str) -> None:
    """Writes `config.json`, unless the folder is finished or holds the work of another run.

    A folder with no checkpoint and no output holds no work, so a failed command can be corrected
    and repeated.
    """
    settings = config.to_dict()
    identity = run_identity(_deciding(settings), data_fingerprint)
    devices = make_mesh(**settings["mesh"]).size
    earlier = _earlier_config(folder)
    if earlier and (changed := differences(earlier["run"], identity)):
        raise InputError(
            f"{folder} holds a run with another {', '.join(changed)}. Choose another --workdir."
        )
    if earlier and is_finished(folder):
        _check_report(folder, earlier, settings)
        raise AlreadyFinished
    wait_for_hosts("folder checked")
    if is_writer():
        remove_drafts(folder)
        record = settings | {
            "format_version": FORMAT_VERSION,
            "devices": devices,
            "versions": package_versions(),
            "data_fingerprint": data_fingerprint,
            "run": identity,
        }
        if record != earlier:
            write_json(folder / _CONFIG, record)


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    """Without what only the report reads. Another model, or a file, counts by its content."""
    model = {key: x for key, x in settings.get("model", {}).items() if key != "compare_with"}
    for key in ("teacher", "init_from"):
        if model.get(key):
            folder = Path(model[key]).expanduser()
            inner = folder / "model"
            model[key] = read_model(inner if inner.is_dir() else folder).checksum[:16]
    deciding = {key: x for key, x in settings.items() if key != "report"} | {"model": model}
    if keywords := settings.get("keywords"):
        content = Path(keywords).expanduser().read_bytes()
        deciding["keywords"] = hashlib.sha256(content).hexdigest()[:16]
    return deciding


def _earlier_config(folder: Path) -> dict[str, Any] | None:
    """That of the run whose work the folder holds, if it holds any."""
    path = folder / _CONFIG
    work = next((found for pattern in _WORK for found in folder.glob(pattern)), None)
    if not path.exists():
        if work:
            raise InputError(
                f"{folder} has no {_CONFIG} to say which run {work.relative_to(folder)} belongs "
                "to, and this run would overwrite it. Choose another --workdir."
            )
        return None
    earlier = read_json(path)
    version = earlier.get("format_version") if isinstance(earlier, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer calm-jax. Upgrade to use it.")
    if version is None or not isinstance(earlier.get("run"), dict):
        raise InputError(f"{path} was not written by this command. Choose another --workdir.")
    return earlier if work else None


def _check_report(folder: Path, earlier: dict[str, Any], settings: dict[str, Any]) -> None:
    """Someone who asks for a report without text must not be left with the old one unawares."""
    reports = (run_identity({"report": each.get("report")}) for each in (earlier, settings))
    if changed := differences(*reports):
        raise InputError(
            f"{folder} holds a finished run with another {', '.join(changed)}. To write its model, "
            f"predictions and report again, with no training, delete {folder / _METRICS} and "
            "repeat the command."
        )
