"""Opens a checkpoint's tokenizer, and settles from its files whether it lower-cases texts."""

import logging
import re
from typing import Any

from tokenizers import Tokenizer, normalizers

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.errors import InputError

logger = logging.getLogger(__name__)

_MARKER = re.compile(r"\[.*\]|<.*>")  # such as [CLS] and <S>, whose capitals say nothing of case
# An uncased vocabulary may have had a few words added. A cased one has the alphabet at least.
_WORDS_PER_STRAY_CAPITAL = 2000


def encoders_tokenizer(
    checkpoint: Checkpoint, settings: dict[str, Any], lower_first: bool
) -> Tokenizer:
    """An encoder's tokenizer, under the `settings` of its tokenizer_config.json."""
    stored = _stored_tokenizer(checkpoint, settings)
    tokenizer = stored or _converted_tokenizer(checkpoint, settings)
    if lower_first:
        add_lower_casing(tokenizer, checkpoint)
    elif (stored or settings.get("do_lower_case")) and _loses_case(tokenizer):
        logger.warning(
            f"The tokenizer of {checkpoint.name} asks for lower case, although its vocabulary "
            "has capitals. If the model was trained with them, set do_lower_case to false in "
            "its tokenizer_config.json."
        )
    return tokenizer


def _lowers(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.normalizer) and tokenizer.normalizer.normalize_str("A").endswith("a")


def add_lower_casing(tokenizer: Tokenizer, checkpoint: Checkpoint) -> None:
    """Makes it lower-case texts first, as sentence-transformers does for this checkpoint."""
    fault = "texts kept their case, against its sentence_bert_config.json"
    if not _lowers(tokenizer) and not checkpoint.forgives(fault):
        steps = filter(None, [normalizers.Lowercase(), tokenizer.normalizer])
        tokenizer.normalizer = normalizers.Sequence(list(steps))


def _loses_case(tokenizer: Tokenizer) -> bool:
    """Whether it lower-cases texts for a vocabulary that has capitals."""
    if not _lowers(tokenizer):
        return False
    words = tokenizer.get_vocab(with_added_tokens=False)
    capitals = sum(word != word.lower() and not _MARKER.fullmatch(word) for word in words)
    return capitals > len(words) // _WORDS_PER_STRAY_CAPITAL


def backend_of(tokenizer: Any) -> Tokenizer:
    """The part of a transformers tokenizer that gives each token's place in a text."""
    if not tokenizer.is_fast:
        raise InputError(
            f"The tokenizer of {tokenizer.name_or_path} is a {type(tokenizer).__name__}, which "
            "does not say where its tokens lie in a text. Use a checkpoint with a tokenizer.json."
        )
    return tokenizer.backend_tokenizer


def transformers_tokenizer(checkpoint: Checkpoint, **overrides: Any) -> Any:
    """A checkpoint's tokenizer as transformers reads it, offline once it has been downloaded."""
    import transformers

    # Only old BERTs name no model type.
    typed = "model_type" in checkpoint.settings
    kind = transformers.AutoTokenizer if typed else transformers.BertTokenizer
    try:
        return kind.from_pretrained(
            checkpoint.name,
            revision=checkpoint.revision,
            local_files_only=checkpoint.has_tokenizer_on_disk,
            trust_remote_code=False,
            **overrides,
        )
    except Exception as error:  # each backend raises types of its own
        raise InputError(f"Could not load the tokenizer of {checkpoint.name}: {error}") from error


def _stored_tokenizer(checkpoint: Checkpoint, settings: dict[str, Any]) -> Any:
    """tokenizer.json, unless the settings override it. It spares transformers' slow import."""
    path = checkpoint.find_optional("tokenizer.json")
    if path is None:
        return None
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises no narrower type
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error
    overrides = {
        "lowercase": settings.get("do_lower_case"),
        "strip_accents": settings.get("strip_accents"),
        "handle_chinese_chars": settings.get("tokenize_chinese_chars"),
    }
    agrees = all(
        value is None or getattr(tokenizer.normalizer, name, value) == value
        for name, value in overrides.items()
    )
    if checkpoint.settings.get("model_type") == "roberta":
        spaced = settings.get("add_prefix_space")
        agrees &= spaced in (None, getattr(tokenizer.pre_tokenizer, "add_prefix_space", spaced))
    return tokenizer if agrees else None


def _converted_tokenizer(checkpoint: Checkpoint, settings: dict[str, Any]) -> Any:
    # These come before vocab.txt, whose presence says that the download is complete.
    for optional in ("special_tokens_map.json", "added_tokens.json"):
        checkpoint.find_optional(optional)
    # RoBERTa's merges come with a vocab.json, which transformers fetches.
    if not checkpoint.find_any("vocab.txt", "tokenizer.json", "merges.txt"):
        raise InputError(
            f"{checkpoint.name} has no tokenizer. Add its tokenizer.json, its vocab.txt, or its "
            "vocab.json and merges.txt."
        )
    tokenizer = backend_of(transformers_tokenizer(checkpoint))
    # Unless it is told, transformers lower-cases for any vocabulary.
    guessed_wrong = "do_lower_case" not in settings and _loses_case(tokenizer)
    if guessed_wrong and not checkpoint.forgives("texts were lower-cased for a cased vocabulary"):
        return backend_of(transformers_tokenizer(checkpoint, do_lower_case=False))
    return tokenizer
