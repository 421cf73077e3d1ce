"""A language model that reads the history as text, fine-tuned with LoRA under a linear head."""

import logging
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from common_jax.backbones import load_backbone
from common_jax.backbones.encoding import Network
from common_jax.backbones.lora import initial_adapters, lora_spec
from thcm_jax.rivals.examples import Examples, Steps
from thcm_jax.rivals.training import Rival, one_device

logger = logging.getLogger(__name__)

_RANK, _ALPHA = 8, 32
_RATES = {"lora": 0.15, "output": 0.3}
_ROW_TOKENS = 2048


def fine_tuned(name: str, layers: int | None, examples: Examples, tokens: int, seed: int) -> Rival:
    """On the first `tokens` of each history."""
    backbone = load_backbone(name, layers, mesh=one_device())
    lora = lora_spec(backbone.spec, "all", _RANK, _ALPHA, dropout=0)
    tokens = min(tokens, backbone.tokenizer.max_tokens)
    texts = examples.texts(np.arange(len(examples.history)), tokens)
    segments, lost = backbone.tokenizer.tokenize(texts, tokens)
    if cut := np.count_nonzero(lost):
        logger.info(f"{cut:,} of {len(texts):,} histories are cut to {tokens} tokens.")
    tree = backbone.tree(segments, share=False)
    longest = int(tree.lengths.max())

    def inputs(steps: Steps) -> Any:
        return tree.pack(steps, len(steps) * longest, len(steps)), tree.slots(steps)

    return Rival(
        _Classifier(backbone.network(lora), len(examples.reader.vocabulary)),
        inputs,
        backbone.weights,
        rates=_RATES,
        start={"lora": initial_adapters(backbone.spec, lora, seed)},
        largest_batch=max(4, max(_ROW_TOKENS, backbone.default_token_budget) // longest),
    )


class _Classifier(nn.Module):
    backbone: Network
    codes: int

    @nn.compact
    def __call__(self, inputs: Any, weights: Any, _: Any) -> Float[Array, "steps codes"]:
        (rows, slots), backbone = inputs, self.backbone.clone(parent=None)
        adapters = self.param("lora", lambda _: initial_adapters(backbone.spec, backbone.lora, 0))
        states: Any = backbone.apply({"params": weights, "lora": adapters}, rows)
        unit = nn.LayerNorm(use_bias=False, use_scale=False)(states[slots].astype("float32"))
        return nn.Dense(self.codes, name="output")(unit)
