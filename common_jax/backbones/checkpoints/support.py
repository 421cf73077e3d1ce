"""Refuses a checkpoint that asks for another computation than its model type's usual one."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from common_jax.backbones.checkpoints.hub import Checkpoint

# The keys of config.json that change the states, each with the one value that we compute.
_ANY_MODEL = {
    "quantization_config": None,
    "per_layer_config": None,
    "attn_logit_softcapping": None,
    "transformers_weights": "model.safetensors",
}
_DECODER = {"is_causal": True, "use_bidirectional_attention": False}
_ENCODER = {"is_causal": False, "is_decoder": False, "position_embedding_type": "absolute"}

# Phi's checkpoints carry the code that transformers later took in.
_USUAL_CODE = re.compile(r"(.*--)?modeling_phi3\.Phi3[A-Za-z]+")
# Such as LlamaBiModel and MistralEncoderModel, whose tokens also see what follows them.
_BIDIRECTIONAL = re.compile(r"Bi(Model|For)|Bidirectional|Encoder")

_WITHOUT = "Use a checkpoint without that."


def check_support(checkpoint: Checkpoint, causal: bool, unread: Collection[str] = ()) -> None:
    """Ask before the tokenizer is loaded.

    `causal` is whether the model type is a decoder's, and `unread` the keys that it ignores.
    """
    for settings in (checkpoint.settings, checkpoint.settings.get("text_config") or {}):
        read = {key: value for key, value in settings.items() if key not in unread}
        for fault in _faults(read, causal):
            checkpoint.refuse(fault, _WITHOUT)
    if checkpoint.find_optional("adapter_config.json"):
        checkpoint.refuse(
            "its adapter_config.json adds adapters to the weights",
            "Merge them, with PEFT's merge_and_unload, and save the result in a folder of its own.",
        )


def _faults(settings: Mapping[str, Any], causal: bool) -> Iterator[str]:
    for key, usual in (_ANY_MODEL | (_DECODER if causal else _ENCODER)).items():
        if settings.get(key) not in (None, {}, usual):
            shown = "" if isinstance(settings[key], dict) else f" = {settings[key]!r}"
            yield f"its config.json has {key}{shown}"
    classes = settings.get("auto_map") or {}
    code = [str(name) for kind, name in classes.items() if kind.startswith("AutoModel")]
    if own := [name for name in code if not _USUAL_CODE.fullmatch(name)]:
        yield f"its auto_map computes with code of its own, {own[0]}"
    for name in settings.get("architectures") or ():
        if causal and _BIDIRECTIONAL.search(name):
            yield f"its architecture, {name}, attends in both directions"
