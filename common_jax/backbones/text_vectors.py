"""THCM-CAL's frozen encoder: a text's [CLS] vector, computed once."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from common_jax.backbones.backbone import load_bert
from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.encoder import Encoder
from common_jax.cache_folder import cache_folder
from common_jax.errors import InputError
from common_jax.training.mesh import make_mesh

DEFAULT_BERT = "google-bert/bert-base-uncased"


class TextEncoder:
    """BERT behind a cache. The weights reach the devices only if a text is not in it.

    It runs in float32 everywhere: [CLS] vectors lie so close together that bfloat16 would blur
    their differences.

    Args:
        name: a Hugging Face Hub name, or a folder with the same files.
        num_layers: keep only the first layers.
        cache: a folder; True for `$CALM_CACHE`, or else the run's folder or memory; False for none.
        revision: the Hub commit; by default, the newest.
        lenient, usage: as in `load_backbone`.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_BERT,
        num_layers: int | None = None,
        cache: str | os.PathLike[str] | bool = True,
        revision: str | None = None,
        *,
        lenient: bool = False,
        usage: tuple[str, int | None] | None = None,
    ) -> None:
        # Hosts may find different texts in their caches, so none may wait for another.
        mesh = make_mesh(devices=jax.local_devices())
        checkpoint = Checkpoint(name, revision, lenient, usage)
        bert = load_bert(checkpoint, num_layers, mesh=mesh, dtype="float32")
        self._encoder = Encoder(bert)
        self._arguments = bert.name, num_layers, cache, bert.revision
        self.name, self.revision, self.fingerprint = bert.name, bert.revision, bert.fingerprint
        self.hidden, self.tokenizer = bert.spec.hidden, bert.tokenizer
        self.misread = bert.misread
        self._cache = None if cache is False else cache_folder() if cache is True else Path(cache)

    def __reduce__(self) -> tuple[Callable, tuple]:
        reading: dict[str, Any] = {"lenient": self.misread, "usage": self.tokenizer.usage}
        return functools.partial(type(self), **reading), self._arguments

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts hidden"]:
        """Each text's vector, in float32."""
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("encode takes a list of strings.")
        places: dict[str, int] = {}
        rows = [places.setdefault(text, len(places)) for text in texts]
        limit = self.tokenizer.max_tokens
        vectors = self._encoder.states([("", list(places))], limit, "token", self._cache)
        return np.asarray(vectors)[rows]
