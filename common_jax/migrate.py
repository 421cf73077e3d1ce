"""From what an earlier release stored to what this one reads: models, run folders and checkpoints.

Only this module knows how the formats differ. Each function takes content whose checksum has been
verified, and returns it in today's form without changing its arguments. A cache needs none of
this, since an entry is found by a key that covers how it was made.

To change a format, raise `FORMAT_VERSION` and add a step here. A new setting needs a step only if
its default does not give the behaviour of the releases before it.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from common_jax.data.reading.cells import component_text

FORMAT_VERSION = 3

Json = dict[str, Any]

# The settings that format 1 lacks, at the values that describe its models.
_FORMAT_1_SETTINGS: dict[str, Json] = {
    "calm": {
        "recipe": "paper",
        "learn_from_validation": False,
        **dict.fromkeys(("channels", "pooling", "bags", "kinds", "monotone", "class_weight")),
    },
    "thcm": {"recipe": "paper", "code_system": "icd9", "code_descriptions": None, "shrinkage": 1.0},
}
_FORMAT_1_RIVALS = {"calm": "tfidf", "thcm": "logistic_regression"}
# Format 2 records which rules read text and codes: 1, the faulty ones of format 1, or 2, today's.
_RULES = ("text_rules", "code_rule")

_NOTES = (
    "Notes are now split at their headings without losing or misfiling lines, so predictions from "
    "notes can change. Retrain the model."
)
_PROPOSITIONS = (
    "Notes are now cut into propositions without losing lines or parting a finding from its "
    "negation, so predictions from notes can change. Retrain the model."
)
_CODES = (
    "ICD-10 codes are no longer mapped to other conditions, such as COPD to asthma; other systems' "
    "codes get no ICD description; and columns such as codes_2 are read. Retrain the model unless "
    "its codes were all ICD-9 diagnoses, in one column."
)
_CELLS = "Cells such as {} are now read as what they mean. Retrain the model if its data had any."
_CELLS_BY_OPTION = {
    "missing": "'999.0' where data.missing lists 999",
    "decimal": "'3.400' and '<0,5'",
    "date_order": "'3/4/2025 9pm'",
}


class Model(NamedTuple):
    """A model's JSON and nested arrays, and a sentence for each way in which it now reads anew."""

    description: Json
    arrays: Json
    changes: tuple[str, ...] = ()


def model(version: int, kind: str, stored: Model, reader: Mapping[str, Any] | None) -> Model:
    """A model of this `kind` in today's format. `reader` says how its run read files."""
    if version < 3:
        stored = _complete_calm(stored, reader) if kind == "calm" else _complete_thcm(stored)
    return stored


def _complete_calm(stored: Model, reader: Mapping[str, Any] | None) -> Model:
    """Fills in what format 1 lacks, and says what the model now reads otherwise."""
    settings, changes = stored.description["settings"], []
    description = {
        "spellings": {},
        "pooling": "eos",
        "groups": None,
        "channel_scores": {},
        "learnt_from_validation": False,
        **stored.description,
        "settings": _settings("calm", settings),
    }
    # Format 1 has no axis for a single output, and no sparse channels.
    centres = stored.arrays["centres"]
    intercept = centres["intercept"].reshape(-1)
    means = centres["score_means"].reshape(-1, len(intercept))
    centres = {"sparse_means": np.zeros_like(means), **centres}
    centres |= {"intercept": intercept, "score_means": means}

    if settings.get("text_rules", 1) == 1:
        source, options = (reader["source"], reader["options"]) if reader else ("table", {})
        if (
            settings["text_column"]
            or options.get("text")
            or source in ("mimic", "lcd", "mtsamples")
        ):
            changes.append(_NOTES)
        else:
            by_option = (
                cells
                for name, cells in _CELLS_BY_OPTION.items()
                if options.get(name) not in (None, "", "point")
            )
            changes.append(_CELLS.format(", ".join(["'36.' and '.5'", *by_option])))
        # An edit of the value "36." must go on matching that cell.
        log = [
            edit | {"value": edit["value"] and component_text(edit["value"])}
            for edit in description["edits"]["log"]
        ]
        description["edits"] = description["edits"] | {"log": log}
    return Model(description, stored.arrays | {"centres": centres}, tuple(changes))


def _complete_thcm(stored: Model) -> Model:
    """Fills in what format 1 lacks. The changes also join the warnings that reports repeat."""
    settings, training = stored.description["settings"], stored.description["training"]
    changes = []
    if settings.get("text_rules", 1) == 1 and "propositions" in stored.description["caps"]:
        changes.append(_PROPOSITIONS)
    if settings.get("code_rule", 1) == 1:
        changes.append(_CODES)
    still_true = [text for text in training["warnings_"] if "code_rule=1" not in text]
    description = {
        "foreign_codes": [],
        "clock": None,
        "categories": [],
        **stored.description,
        "settings": _settings("thcm", settings),
        "training": training | {"warnings_": [*still_true, *changes]},
    }
    return Model(description, stored.arrays, tuple(changes))


def run_config(record: Json) -> Json:
    """A run folder's `config.json` in today's format."""
    if record["format_version"] >= 3:
        return record
    method = record["method"]
    dropped = {f"model.{name}" for name in _RULES}
    recipe = record["model"].get("recipe", "paper")
    return {name: x for name, x in record.items() if name != "defaults"} | {
        "model": _without(record["model"], _RULES) | {"recipe": recipe},
        "report": {"rivals": _FORMAT_1_RIVALS[method]} | record["report"],
        "run": _without(record["run"], dropped) | {"model.recipe": recipe},
    }


def checkpoint_notes(version: int, notes: Json, array_names: Collection[str]) -> Json:
    """A checkpoint's notes in today's format. `obstacle` says why it cannot be resumed, if so.

    The hash of a run's data shows any other change in how they are read. It covers THCM-CAL's
    notes, but not the propositions that are cut from them.
    """
    if version >= 3:
        return notes
    identity = notes["identity"]
    kind = "thcm" if "use_propositions" in identity else "calm"
    notes = _without(notes, ["defaults"]) | {"identity": _settings(kind, identity)}
    reads_notes = any("propositions/" in name for name in array_names)
    if reads_notes and identity.get("text_rules", 1) == 1:
        notes["obstacle"] = "its notes are now cut into other propositions"
    return notes


def checkpoint_file(content: bytes) -> tuple[Json, dict[str, np.ndarray]]:
    """The metadata and arrays of a checkpoint of format 1, which is one safetensors file."""
    header = content[8 : 8 + int.from_bytes(content[:8], "little")]
    return json.loads(header)["__metadata__"], safetensors.numpy.load(content)


def _settings(kind: str, stored: Json) -> Json:
    return _FORMAT_1_SETTINGS[kind] | _without(stored, _RULES)


def _without(values: Json, names: Collection[str]) -> Json:
    return {name: x for name, x in values.items() if name not in names}
