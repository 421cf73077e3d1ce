"""The model folder, for either kind of model: `model.json` and one safetensors file.

The arrays' file is named after its checksum and written first, so replacing `model.json` switches
from the old model to the new in one step. The folder holds no base weights and no pickle.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from common_jax import migrate
from common_jax.errors import InputError
from common_jax.files import close_if_empty, plain_value, read_json, write_bytes, write_json
from common_jax.migrate import FORMAT_VERSION

_KINDS = {"calm": ("CALM", "CalmClassifier"), "thcm": ("THCM-CAL", "ThcmPredictor")}
_FORMATS = {f"calm-jax/{kind}": kind for kind in _KINDS}
_DESCRIPTION = "model.json"
_HASH_DIGITS = 12
_WEIGHTS_PATTERN = f"weights-{'[0-9a-f]' * _HASH_DIGITS}.safetensors"
_RESTORE = "Restore it from a copy, or train again."


@dataclasses.dataclass(frozen=True)
class Base:
    """The pretrained checkpoint that a model stands on.

    Attributes:
        lenient: the model may have been trained on a misreading of it, which loading must keep.
        prompt, max_tokens: the `Usage` under which the model's texts were read.
    """

    name: str
    revision: str | None
    weights_fingerprint: str
    tokenizer_fingerprint: str
    lenient: bool = False
    prompt: str = ""
    max_tokens: int | None = None

    @classmethod
    def of(cls, backbone: Any) -> Self:
        """Describes a loaded decoder or BERT."""
        fingerprints = backbone.fingerprint, backbone.tokenizer.fingerprint()
        usage = backbone.tokenizer.usage
        return cls(backbone.name, backbone.revision, *fingerprints, backbone.misread, *usage)

    @property
    def reading(self) -> dict[str, Any]:
        """The loaders' arguments that read the checkpoint as it was read in training."""
        return {"lenient": self.lenient, "usage": (self.prompt, self.max_tokens)}

    def mismatch(self, other: "Base") -> str | None:
        """The first field that differs; None for the same checkpoint, under whatever name."""
        parts = "weights_fingerprint", "tokenizer_fingerprint", "prompt", "max_tokens"
        return next((part for part in parts if getattr(self, part) != getattr(other, part)), None)


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model folder's content in today's format, with every checksum verified.

    Attributes:
        kind: "calm" or "thcm".
        base: None for a model that needs no pretrained checkpoint.
        description: the model's own JSON.
        arrays: its nested arrays.
        reader: how `experiments.predict` reads new files, if a run trained the model.
        checksum: of all the above.
        changes: what this release reads otherwise than the one that trained it, for `load` to say.
    """

    folder: Path
    kind: str
    base: Base | None
    description: dict[str, Any]
    arrays: dict[str, Any]
    reader: dict[str, Any] | None
    checksum: str
    changes: tuple[str, ...] = ()

    def base_location(
        self, moved_to: str | os.PathLike[str] | None = None
    ) -> tuple[str, str | None]:
        """The name and revision to load: those that were stored, unless the user names another."""
        if self.base is None:
            raise InputError(f"The model in {self.folder} uses no base checkpoint.")
        if moved_to is not None and os.fspath(moved_to) != self.base.name:
            return os.fspath(moved_to), None
        if Path(self.base.name).is_absolute() and not Path(self.base.name).is_dir():
            raise InputError(
                f"The model in {self.folder} was trained on the checkpoint in {self.base.name}, "
                "which is no longer there. Say where it is now, with backbone= or --backbone."
            )
        return self.base.name, self.base.revision

    def check_base(self, found: Base) -> None:
        """Refuses a checkpoint other than the one that the model was trained on."""
        if self.base is not None and (part := self.base.mismatch(found)):
            revision = f" at revision {self.base.revision}" if self.base.revision else ""
            raise InputError(
                f"The model in {self.folder} was trained on {self.base.name}{revision}, and "
                f"{found.name} now has another {part.replace('_', ' ')}. Give a folder with "
                "the original base checkpoint, as backbone= or --backbone."
            )


def write_model(
    folder: str | os.PathLike[str],
    kind: str,
    base: Base | None,
    description: Mapping[str, Any],
    arrays: Mapping[str, Any],
    reader: Mapping[str, Any] | None = None,
) -> None:
    """Stores a model, in place of any that is there. Other files in the folder stay."""
    folder = Path(folder).expanduser()
    _refuse_foreign_description(folder / _DESCRIPTION)
    flat = dict(_flat(arrays))
    content = safetensors.numpy.save({name: np.array(x, order="C") for name, x in flat.items()})
    weights_sha256 = hashlib.sha256(content).hexdigest()
    fields = {
        "format": f"calm-jax/{kind}",
        "format_version": FORMAT_VERSION,
        "backbone": dataclasses.asdict(base) if base else None,
        "weights_sha256": weights_sha256,
        "reader": reader,
        "model": description,
    }
    envelope = json.loads(json.dumps(fields, allow_nan=False, default=plain_value))
    weights = _weights_path(folder, weights_sha256)
    close_if_empty(folder)
    write_bytes(weights, content)
    write_json(folder / _DESCRIPTION, envelope | {"sha256": _checksum(envelope)})
    for replaced in set(folder.glob(_WEIGHTS_PATTERN)) - {weights}:
        replaced.unlink(missing_ok=True)


def read_model(folder: str | os.PathLike[str], kind: str | None = None) -> StoredModel:
    """Opens a model folder, or says what is wrong with it. `kind` is the one that is wanted."""
    folder = Path(folder).expanduser()
    envelope, checksum = _read_envelope(folder)
    found = _FORMATS[envelope["format"]]
    if kind not in (None, found):
        name, estimator = _KINDS[found]
        raise InputError(f"{folder} holds a {name} model. Open it with {estimator}.load.")
    path = _weights_path(folder, envelope["weights_sha256"])
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} is missing or damaged: {error.strerror}. {_RESTORE}") from error
    if hashlib.sha256(content).hexdigest() != envelope["weights_sha256"]:
        raise InputError(f"{path} is damaged: its checksum has changed. {_RESTORE}")
    version, base = envelope["format_version"], envelope["backbone"]
    base = Base(**migrate.base(version, base)) if base else None
    arrays = _nested(safetensors.numpy.load(content))
    stored, reader = migrate.Model(envelope["model"], arrays), envelope["reader"]
    description, arrays, changes = migrate.model(version, found, stored, reader)
    said = (f"The model in {folder} is from an earlier release. {change}" for change in changes)
    return StoredModel(folder, found, base, description, arrays, reader, checksum, tuple(said))


def model_folder(folder: str | os.PathLike[str]) -> Path:
    """A model's own folder, given that or its run's."""
    given = Path(folder).expanduser()
    return given / "model" if (given / "model").is_dir() else given


def _read_envelope(folder: Path) -> tuple[dict[str, Any], str]:
    path = folder / _DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{folder} is not a saved model: it has no {_DESCRIPTION}. Give the folder that "
            "`save` wrote, which in a run's folder is `model`."
        )
    envelope = read_json(path)
    if not _is_ours(envelope):
        raise InputError(f"{path} is damaged, or does not describe a calm-jax model. {_RESTORE}")
    # A later format may work its checksum out in another way, so the version comes first.
    version = envelope.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade calm-jax."
        )
    checksum = envelope.pop("sha256", None)
    if checksum != _checksum(envelope):
        raise InputError(f"{path} is damaged or was edited: its checksum has changed. {_RESTORE}")
    return envelope, checksum


def _is_ours(envelope: Any) -> bool:
    return isinstance(envelope, dict) and str(envelope.get("format")) in _FORMATS


def _refuse_foreign_description(path: Path) -> None:
    foreign = False
    with contextlib.suppress(InputError):  # a missing or damaged one is there to be replaced
        foreign = not _is_ours(read_json(path))
    if foreign:
        raise InputError(f"{path} belongs to another program. Save the model in another folder.")


def _checksum(envelope: Mapping[str, Any]) -> str:
    """Of the values, so that a change of line ends or indentation does no harm."""
    return hashlib.sha256(json.dumps(envelope, sort_keys=True).encode()).hexdigest()


def _weights_path(folder: Path, sha256: str) -> Path:
    return folder / f"weights-{sha256[:_HASH_DIGITS]}.safetensors"


def _flat(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flax has this and its inverse, but would import JAX."""
    for name, x in arrays.items():
        yield from _flat(x, f"{prefix}{name}/") if isinstance(x, Mapping) else [(prefix + name, x)]


def _nested(flat: Mapping[str, np.ndarray]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for path in sorted(flat):
        *groups, name = path.split("/")
        held = arrays
        for group in groups:
            held = held.setdefault(group, {})
        held[name] = flat[path]
    return arrays
