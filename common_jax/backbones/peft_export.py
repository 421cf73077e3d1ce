"""LoRA adapters in the files that Hugging Face PEFT loads."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from common_jax.backbones.backbone import Backbone
from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.classic.spec import ClassicSpec
from common_jax.backbones.lora import LoraSpec
from common_jax.errors import InputError
from common_jax.files import close_if_empty, write_bytes, write_json


def write_adapters(
    backbone: Backbone, lora: LoraSpec, adapters: Mapping[str, Any], folder: str | os.PathLike[str]
) -> None:
    """Writes `adapter_config.json` and `adapter_model.safetensors`.

    They fit `AutoModelForCausalLM` for a decoder, and `AutoModel` for an encoder.
    """
    if not lora.targets:
        raise InputError("This model has no adapters to export: its backbone stayed frozen.")
    stack, modules = _module_names(backbone)
    classic = backbone.spec.family if isinstance(backbone.spec, ClassicSpec) else None

    tensors = {}
    for (layer, adapter, factor), values in flatten_dict(dict(adapters)).items():
        module = f"{stack}.{layer.removeprefix('layers_')}.{modules[adapter.removesuffix('_lora')]}"
        name = f"base_model.model.{module}.lora_{factor.upper()}.weight"
        tensors[name] = np.array(values, order="C")

    layers = list(range(lora.first_layer, backbone.spec.depth))
    targets: dict[str, object] = {"target_modules": lora.targets, "layers_to_transform": layers}
    if stack != "model.layers":
        # PEFT matches a name's end, which a vision tower's matrices or BERT's others may share.
        numbers = "|".join(map(str, layers))
        names = "|".join(re.escape(modules[matrix]) for matrix in lora.targets)
        targets = {"target_modules": rf"{re.escape(stack)}\.({numbers})\.({names})"}
    config = {
        "peft_type": "LORA",
        "task_type": "FEATURE_EXTRACTION" if classic and not classic.causal else "CAUSAL_LM",
        **({"fan_in_fan_out": True} if classic and classic.transposed else {}),
        "base_model_name_or_path": backbone.name,
        "revision": backbone.revision,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": lora.dropout,
        "bias": "none",
        "inference_mode": True,
    }
    close_if_empty(folder := Path(folder).expanduser())
    content = safetensors.numpy.save(tensors, metadata={"format": "pt"})
    write_bytes(folder / "adapter_model.safetensors", content)
    write_json(folder / "adapter_config.json", config | targets)


def _module_names(backbone: Backbone) -> tuple[str, Mapping[str, str]]:
    """transformers' names for the list of layers, and for each matrix within a layer."""
    if isinstance(backbone.spec, ClassicSpec):
        family = backbone.spec.family
        return (family.prefix if family.causal else "") + family.layers, family.matrices
    groups = backbone.spec.matrix_groups
    modules = {matrix: f"self_attn.{matrix}" for matrix in groups["attention"]}
    modules |= {matrix: f"mlp.{matrix}" for matrix in groups["mlp"]}
    multimodal = "text_config" in Checkpoint(backbone.name, backbone.revision).settings
    return "model.language_model.layers" if multimodal else "model.layers", modules
