"""What a CALM model keeps in the stored-model envelope, and how it is put on its backbone again."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from calm_jax.inputs import Reader
from calm_jax.model.additive import AdditiveModel, Bags, Centres
from calm_jax.model.channels.features import Features
from calm_jax.model.channels.numbers import Axis
from calm_jax.model.continuous import stored_outcome
from calm_jax.settings import Settings, make_segmenter
from calm_jax.tuning.network import Standardiser
from common_jax.backbones import Backbone, load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.lora import lora_spec
from common_jax.settings import setting_values
from common_jax.stored_model import Base, StoredModel
from common_jax.training.memory import memory_advice
from common_jax.training.mesh import make_mesh

_PARAMETER_GROUPS = ("lora", "heads", "projections", "number_projections", "pair_heads")


@memory_advice("Keep fewer layers (num_layers), or split the weights (fsdp_axis, tensor_axis).")
def open_scorer(
    settings: Settings, revision: str | None = None, loaded: Backbone | None = None
) -> Encoder:
    """The base checkpoint, unless it is `loaded`, with the adapters that the settings describe."""
    backbone = loaded or load_backbone(
        settings.backbone,
        settings.num_layers,
        revision=revision,
        mesh=make_mesh(settings.data_axis, settings.fsdp_axis, settings.tensor_axis),
        dtype=settings.dtype,
        attention=settings.attention,
        remat=settings.remat,
        token_budget=settings.token_budget,
    )
    lora = lora_spec(
        backbone.spec,
        settings.lora_targets,
        rank=settings.lora_rank,
        alpha=settings.lora_alpha,
        dropout=settings.lora_dropout,
    )
    return Encoder(backbone, lora, settings.token_budget)


def stored_settings(settings: Settings, reader: Reader, has_base: bool) -> dict[str, Any]:
    """The settings that describe the model, not the machine, as JSON takes them.

    The envelope names the backbone of a model that `has_base`.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, list | tuple | set | np.ndarray):
            return [plain(x) for x in value]
        return value

    splitting = {"text_column": reader.text_column, "sections": reader.sections or "general"}
    values = setting_values(settings, machine=False) | splitting
    if isinstance(by_class := settings.class_weight, Mapping):  # JSON's keys are text.
        values["class_weight"] = ", ".join(f"{name}={x}" for name, x in by_class.items())
    return {name: plain(x) for name, x in values.items() if name != "backbone" or not has_base}


def model_description(model: AdditiveModel) -> dict[str, Any]:
    """How the model reads. It is stored as it was resolved, whatever a recipe later means."""
    described: dict[str, Any] = {
        **model.outcome.description(),
        "pooling": model.segmenter.pooling,
        "groups": model.segmenter.encoded_components,
    }
    if (features := model.features) is not None:
        described["features"] = {
            "kinds": list(features.kinds.values()),
            "channels": list(features.channels),
            # A key is text, since JSON's readers may round a number of 64 bits.
            "axes": {name: vars(x) | {"unit": str(x.unit)} for name, x in features.axes.items()},
        }
    return described


def model_arrays(model: AdditiveModel) -> dict[str, Any]:
    """The trained parameters, the standardiser, the centres, and the channels' weights."""
    arrays = {
        **model.params,
        "standardiser": vars(model.standardiser),
        "centres": {name: x for name, x in vars(model.centres).items() if x is not None},
    }
    if (features := model.features) is not None:
        arrays["sparse"] = {"keys": features.keys, "rarity": features.rarity}
        arrays["sparse"]["weights"] = model.weights
    if model.bags is not None:
        arrays["bags"] = vars(model.bags)
    return arrays


def restore_model(
    stored: StoredModel, settings: Settings, revision: str | None, loaded: Backbone | None = None
) -> AdditiveModel:
    """The stored arrays on their base checkpoint, which is opened unless it is `loaded`."""
    arrays, described, scorer = stored.arrays, stored.description, None
    if stored.base is not None:
        scorer = open_scorer(settings, revision, loaded)
        stored.check_base(Base.of(scorer.backbone))
    components, outcome = described["model_components"], stored_outcome(described)
    groups = described.get("groups")
    segmenter = dataclasses.replace(
        make_segmenter(settings, components),
        pooling=described.get("pooling", "eos"),
        encoded_components=None if groups is None else tuple(map(tuple, groups)),
    )
    # Format 1 has no axis for a single output, and no sparse channels.
    score_means = arrays["centres"]["score_means"].reshape(-1, outcome.outputs)
    centres = Centres(
        projection_means=arrays["centres"]["projection_means"],
        score_means=score_means,
        intercept=arrays["centres"]["intercept"].reshape(outcome.outputs),
        sparse_means=arrays["centres"].get("sparse_means", np.zeros_like(score_means)),
        spreads=arrays["centres"].get("spreads"),
    )
    features = None
    if (read := described.get("features")) is not None:
        features = Features(
            kinds=dict(zip(components, read["kinds"], strict=True)),
            channels=tuple(read["channels"]),
            axes={name: Axis(**x | {"unit": int(x["unit"])}) for name, x in read["axes"].items()},
            keys=arrays["sparse"]["keys"],
            rarity=arrays["sparse"]["rarity"],
        )
    return AdditiveModel(
        outcome=outcome,
        scorer=scorer,
        segmenter=segmenter,
        params={"lora": {}} | {name: arrays[name] for name in _PARAMETER_GROUPS if name in arrays},
        standardiser=Standardiser(**arrays["standardiser"]),
        centres=centres,
        features=features,
        weights=arrays["sparse"]["weights"] if features else None,
        bags=Bags(**arrays["bags"]) if "bags" in arrays else None,
    )


def stands_on(stored: StoredModel, backbone: Backbone) -> bool:
    """Whether this is the model's base checkpoint, under whatever name."""
    found, parts = Base.of(backbone), ("weights_fingerprint", "tokenizer_fingerprint")
    return all(getattr(stored.base, part) == getattr(found, part) for part in parts)
