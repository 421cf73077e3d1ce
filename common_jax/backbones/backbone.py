"""A pretrained model on its devices, with one interface for decoders and for BERT."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.checkpoints.support import check_support
from common_jax.backbones.classic.network import ClassicTransformer
from common_jax.backbones.classic.spec import (
    CLASSIC_FAMILIES,
    ClassicSpec,
    classic_type,
    is_bert,
    read_classic_spec,
)
from common_jax.backbones.classic.weights import classic_fingerprint, read_classic_weights
from common_jax.backbones.decoder.network import Decoder
from common_jax.backbones.decoder.spec import DecoderSpec, read_spec
from common_jax.backbones.decoder.weights import Weights, random_weights, read_weights
from common_jax.backbones.encoding import Network, encode
from common_jax.backbones.execution import Execution, choose_execution
from common_jax.backbones.lora import LoraSpec
from common_jax.backbones.packing import PrefixTree, Segment
from common_jax.backbones.spec import Spec
from common_jax.backbones.tokenizing import BertTokenizer, SegmentTokenizer
from common_jax.errors import InputError
from common_jax.training.mesh import replicate

logger = logging.getLogger(__name__)

_CPU_BUDGET = 2560  # A longer row takes more memory, and saves little more padding.


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A pretrained model's frozen weights on their devices, with all that is needed to run them."""

    name: str
    spec: Any  # a `DecoderSpec`, or a `ClassicBackbone`'s `ClassicSpec`
    execution: Execution
    weights: Weights = dataclasses.field(repr=False)
    revision: str | None = None
    fingerprint: str = ""
    checkpoint: Checkpoint | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def tokenizer(self) -> SegmentTokenizer:
        return _tokenizer(self.checkpoint or Checkpoint(self.name, self.revision), self.spec)

    @property
    def misread(self) -> bool:
        """Whether `lenient` let a fault pass. Load `tokenizer` first, to include its faults."""
        return bool(self.checkpoint and self.checkpoint.forgiven)

    @property
    def default_token_budget(self) -> int:
        """The tokens in a device's row, unless the user says otherwise."""
        return self.execution.token_budget or _CPU_BUDGET

    def network(self, lora: LoraSpec | None = None) -> Network:
        """The Flax module over `PackedRows`.

        Apply it to `{"params": backbone.weights, "lora": adapters}`.
        """
        return Decoder(self.spec, lora or LoraSpec(), self.execution)

    def tree(
        self,
        segments: Sequence[Segment],
        share: bool = True,
        own: Int[np.ndarray, "segments 2"] | None = None,
    ) -> PrefixTree:
        """The prefix tree of segments, checked against this model.

        With `own`, the (start, stop) of some tokens in each segment, the module gives the float32
        mean of those tokens' final states, or zeros for an empty range.
        """
        arrays = _checked_token_ids(segments, self.name, self.spec.vocab_size)
        return self._tree(arrays, share, None if own is None else _checked_ranges(own, arrays))

    def embed(self, token_id_lists: Sequence[Segment]) -> Float[np.ndarray, "lists hidden"]:
        """Each list's final state, as if it were read alone: at its last token, or BERT's first."""
        states = np.empty((len(token_id_lists), self.spec.hidden), np.float32)
        if len(states):
            tree, variables = self.tree(token_id_lists), {"params": self.weights}
            for lists, found in encode(self.network(), variables, tree, self.default_token_budget):
                states[lists] = found
        return states

    def _tree(self, arrays: list[np.ndarray], share: bool, own: np.ndarray | None) -> PrefixTree:
        return PrefixTree(arrays, self.spec.long_after, share, own)


class ClassicBackbone(Backbone):
    """A classic Transformer. Every device gets all of its weights, when they are first used."""

    checkpoint: Checkpoint
    spec: ClassicSpec

    def __init__(
        self, checkpoint: Checkpoint, spec: ClassicSpec, execution: Execution, fingerprint: str
    ) -> None:
        vars(self).update(  # The class is frozen, and `weights` must stay unset.
            checkpoint=checkpoint,
            name=checkpoint.name,
            revision=checkpoint.revision,
            spec=spec,
            execution=execution,
            fingerprint=fingerprint,
        )

    @functools.cached_property
    def weights(self) -> Weights:  # type: ignore[override]
        weights = read_classic_weights(self.checkpoint, self.spec, jnp.dtype(self.execution.dtype))
        logger.info(f"Loaded {self.spec.depth} layers of {self.name} {self.execution}.")
        return replicate(weights, self.execution.mesh)

    def network(self, lora: LoraSpec | None = None) -> Network:
        return ClassicTransformer(self.spec, lora or LoraSpec(), self.execution)

    def _tree(self, arrays: list[np.ndarray], share: bool, own: np.ndarray | None) -> PrefixTree:
        lengths = np.array([len(ids) for ids in arrays])
        if lengths.max() > self.spec.max_positions:
            raise InputError(
                f"Segment {lengths.argmax()} has {lengths.max():,} token ids, but {self.name} has "
                f"{self.spec.max_positions} positions. Shorten it."
            )
        return PrefixTree(arrays, share=share, own=own, causal=self.spec.family.causal)


class Bert(ClassicBackbone):
    """A bidirectional encoder, such as BERT or ModernBERT, whose `embed` gives the [CLS] state."""


def load_backbone(
    name_or_folder: str | os.PathLike[str],
    num_layers: int | None = None,
    *,
    mesh: Mesh | None = None,
    dtype: str = "auto",
    attention: str = "auto",
    remat: bool | None = None,
    revision: str | None = None,
    token_budget: int | None = None,
    lenient: bool = False,
    usage: tuple[str, int | None] | None = None,
) -> Backbone:
    """Loads a decoder, such as Qwen3 or Llama, or an encoder, such as ModernBERT, without torch.

    Args:
        name_or_folder: a Hugging Face Hub name, or a folder with the same files.
        num_layers: keep only the first layers, and the final norm if there is one.
        mesh: from `make_mesh`; by default, every device on the data axis.
        dtype: "auto" is bfloat16 on accelerators and float32 on CPU.
        attention: an implementation of `packed_attention`.
        remat: recompute each layer in the backward pass, to save memory. By default, only
            where an accelerator would lack the memory otherwise.
        revision: the Hub commit; by default, the newest.
        token_budget: the tokens in a device's row; by default, what suits the device.
        lenient: for a stored model that may have been trained on a misreading of the checkpoint,
            which is then kept, with a warning.
        usage: the prompt before each text and the most tokens in a segment; by default, the
            checkpoint's own.
    """
    checkpoint = Checkpoint(name_or_folder, revision, lenient, usage)
    memory = {"remat": remat, "token_budget": token_budget}
    return _load(checkpoint, num_layers, mesh=mesh, dtype=dtype, attention=attention, **memory)


def load_decoder(
    name_or_folder: str | os.PathLike[str],
    num_layers: int | None = None,
    *,
    revision: str | None = None,
    **execution: Any,
) -> Backbone:
    """`load_backbone`, for a caller that cannot use BERT."""
    checkpoint = Checkpoint(name_or_folder, revision)
    if is_bert(checkpoint.settings):
        raise InputError(
            f"{checkpoint.name} is a BERT, and this needs a causal language model. Name one, such "
            "as Qwen/Qwen3-0.6B-Base."
        )
    return _load(checkpoint, num_layers, **execution)


def load_bert(checkpoint: Checkpoint, num_layers: int | None = None, **settings: Any) -> Backbone:
    """`load_backbone`, for a caller that needs an encoder. It checks every tensor."""
    if not is_bert(checkpoint.settings):
        encoders = ", ".join(kind for kind, row in CLASSIC_FAMILIES.items() if not row.causal)
        raise InputError(
            f"{checkpoint.name}: The model type is {checkpoint.settings.get('model_type')!r}, and "
            f"this needs an encoder: {encoders}. Name one, such as google-bert/bert-base-uncased."
        )
    return _load(checkpoint, num_layers, **settings)


def load_without_weights(
    name_or_folder: str | os.PathLike[str], num_layers: int | None = None
) -> tuple[Spec, SegmentTokenizer]:
    """The spec and the tokenizer that `load_backbone` would give."""
    checkpoint = Checkpoint(name_or_folder)
    spec = _read_spec(checkpoint, num_layers)
    return spec, _tokenizer(checkpoint, spec)


def random_backbone(
    settings: Mapping[str, Any], num_layers: int | None = None, seed: int = 0, **execution: Any
) -> Backbone:
    """Random weights at the shapes of a `config.json`. Keywords are those of `load_backbone`."""
    spec = read_spec(settings, num_layers)
    chosen = choose_execution(spec, **execution)
    return Backbone("a random model", spec, chosen, random_weights(spec, chosen, seed))


def _load(checkpoint: Checkpoint, num_layers: int | None, **settings: Any) -> Backbone:
    spec = _read_spec(checkpoint, num_layers)
    execution = choose_execution(spec, **settings)
    if isinstance(spec, DecoderSpec):
        weights, fingerprint = read_weights(checkpoint, spec, execution)
        logger.info(f"Loaded {spec.depth} layers of {checkpoint.name} {execution}.")
        name, revision = checkpoint.name, checkpoint.revision
        return Backbone(name, spec, execution, weights, revision, fingerprint, checkpoint)
    if (repeats := execution.mesh.shape["tensor"]) > 1:
        logger.warning(
            f"This model's matrices are not split, so the {repeats} devices of the tensor axis "
            "repeat each other's work. Leave them to the data axis."
        )
    kind = ClassicBackbone if spec.family.causal else Bert
    return kind(checkpoint, spec, execution, classic_fingerprint(checkpoint, spec))


def _read_spec(checkpoint: Checkpoint, num_layers: int | None) -> ClassicSpec | DecoderSpec:
    kind = classic_type(checkpoint.settings)
    unread = CLASSIC_FAMILIES[kind].unread if kind else ()
    check_support(checkpoint, not is_bert(checkpoint.settings), unread)
    read = read_classic_spec if kind else read_spec
    try:
        return read(checkpoint.settings, num_layers)
    except InputError as error:
        raise InputError(f"{checkpoint.name}: {error}") from error


def _tokenizer(checkpoint: Checkpoint, spec: Spec) -> SegmentTokenizer:
    if is_bert(checkpoint.settings):
        return BertTokenizer(checkpoint, spec.max_positions)
    return SegmentTokenizer(checkpoint, spec.max_positions)


def _checked_token_ids(
    segments: Sequence[Segment], model: str, vocab_size: int
) -> list[Int[np.ndarray, "_"]]:
    """The segments as arrays, if each is a non-empty list of the model's ids."""
    if not len(segments):
        raise InputError("There are no segments to encode.")
    arrays = [np.asarray(segment) for segment in segments]
    for index, ids in enumerate(arrays):
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise InputError(f"Segment {index} must be a non-empty list of token ids.")
    joined = np.concatenate(arrays)
    if joined.min() < 0 or joined.max() >= vocab_size:
        raise InputError(
            f"Token ids run from {joined.min()} to {joined.max()}, but {model} has ids 0 to "
            f"{vocab_size - 1}. Use the checkpoint's own tokenizer."
        )
    return arrays


def _checked_ranges(
    own: Int[np.ndarray, "segments 2"], segments: Sequence[Segment]
) -> Int[np.ndarray, "segments 2"]:
    own = np.asarray(own)
    if own.shape != (len(segments), 2) or own.dtype.kind not in "iu":
        raise InputError("own must hold a start and a stop, as integers, for each segment.")
    start, stop = own.T
    wrong = (start < 0) | (start > stop) | (stop > [len(segment) for segment in segments])
    if wrong.any():
        index = wrong.argmax()
        raise InputError(
            f"Segment {index} has {len(segments[index])} tokens, so its own range cannot be "
            f"{own[index].tolist()}."
        )
    return own.astype(np.int32)
