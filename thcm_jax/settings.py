"""The estimator's arguments and their checks. `ThcmPredictor` says what each one does."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from common_jax.backbones.text_vectors import DEFAULT_BERT
from common_jax.errors import InputError
from common_jax.setting_rules import (
    DROPOUT,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    SWITCH,
    Rule,
    check_rules,
    one_of,
    or_none,
    whole,
)
from thcm_jax.conformal import check_level
from thcm_jax.histories import CODES, PROPOSITIONS
from thcm_jax.propositions.extraction import Extractor

Folder: TypeAlias = str | os.PathLike[str]

# Training does not depend on these.
LEVEL_SETTINGS = ("epsilon", "conformal")


@dataclasses.dataclass(eq=False, repr=False)
class Settings:
    """Each argument, stored as it was given, which is scikit-learn's rule."""

    epsilon: float = 0.1
    conformal: str = "risk_control"
    backbone: Folder = DEFAULT_BERT
    num_layers: int | None = None
    epochs: int = 50
    batch_size: int = 16
    patience: int | None = 5
    seed: int = 0
    _: dataclasses.KW_ONLY
    learning_rate: float = 3e-3
    weight_decay: float = 1e-5
    dropout: float = 0.1
    hidden_size: int = 64
    edge_rank: int = 16
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0
    acyclicity_weight: float = 0.01
    sparsity_weight: float = 0.001
    parent_fit_weight: float = 1.0
    edges: str = "optional_parent"
    use_bert: bool = True
    use_codes: bool = True
    use_propositions: bool = True
    use_graph: bool = True
    seen_before: bool = True
    max_propositions: int = 50
    max_codes: int = 30
    extractor: Extractor | None = None
    keywords: Sequence[str] | None = None
    validation_fraction: float = 0.2
    calibration_share: float = 0.5
    cache_dir: Folder | bool | None = None
    data_axis: int | None = None
    fsdp_axis: int = 1
    checkpoint_dir: Folder | None = None
    checkpoint_seconds: float = 300
    profile_dir: Folder | None = None
    verbose: bool = True


def _is_words(value: Any) -> bool:
    listed = isinstance(value, list | tuple | set | frozenset)
    return listed and all(isinstance(word, str) for word in value)


_RULES = {
    "hidden_size edge_rank max_codes": whole(1),
    "max_propositions": whole(0),
    "learning_rate": POSITIVE,
    "focal_gamma acyclicity_weight sparsity_weight parent_fit_weight": NOT_NEGATIVE,
    "focal_alpha calibration_share": SHARE,
    "dropout": DROPOUT,
    "use_bert use_codes use_propositions use_graph seen_before": SWITCH,
    "edges": one_of(["optional_parent", "paper"]),
    "extractor": or_none(Rule("a function from section texts to their propositions", callable)),
    "keywords": or_none(Rule("a list of words", _is_words)),
}


def check_settings(settings: Settings) -> None:
    """Refuses a value of the wrong kind or range, before any work is done."""
    check_level(settings.epsilon, settings.conformal)
    check_rules(setting_values(settings), _RULES)
    if not node_caps(settings):
        raise InputError(
            "Both codes and propositions are off, so the model has no input. Turn use_codes or "
            "use_propositions on, with max_propositions above 0."
        )


def setting_values(settings: Settings) -> dict[str, Any]:
    """Each setting, by name."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(Settings)}


def node_caps(settings: Settings) -> dict[str, int]:
    """The kinds of node that are read, and the most of each in an admission."""
    caps = {
        PROPOSITIONS: settings.max_propositions * settings.use_propositions,
        CODES: settings.max_codes * settings.use_codes,
    }
    return {kind: int(cap) for kind, cap in caps.items() if cap}
