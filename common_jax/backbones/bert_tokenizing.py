"""Texts to BERT's token ids: [CLS], the text's pieces, and [SEP]."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from common_jax.backbones.hub import Checkpoint
from common_jax.errors import InputError
from common_jax.files import read_json

_PROBE = "No Fever; Ménière's disease, BP 120/80 [SEP] 5.0mg 肺炎"


class BertTokenizer:
    """A checkpoint's tokenizer, under which a user's text never turns into special tokens."""

    def __init__(self, checkpoint: Checkpoint, max_tokens: int) -> None:
        try:
            self._tokenizer = _stored_tokenizer(checkpoint) or _converted_tokenizer(checkpoint)
        except InputError:
            raise
        except Exception as error:  # each backend raises types of its own
            raise InputError(
                f"Could not load the tokenizer of {checkpoint.name}: {error}"
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        self._max_tokens = max_tokens
        if self._tokenizer.num_special_tokens_to_add(False) != 2:
            raise InputError(
                f"The tokenizer of {checkpoint.name} does not set a text between [CLS] and [SEP]. "
                "Use the tokenizer that was published with the checkpoint."
            )

    def fingerprint(self) -> str:
        """A hash of the vocabulary, and of the treatment of capitals, accents and digits."""
        vocabulary = sorted(self._tokenizer.get_vocab().items())
        content = json.dumps([vocabulary, self._tokenizer.encode(_PROBE).ids])
        return hashlib.sha256(content.encode()).hexdigest()

    def segments(self, texts: Sequence[str]) -> tuple[list[list[int]], list[int]]:
        """Each text's ids, and how many tokens it lost. A long text loses its end, not [SEP]."""
        room = self._max_tokens
        whole = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts))]
        kept = [ids if len(ids) <= room else ids[: room - 1] + ids[-1:] for ids in whole]
        return kept, [max(len(ids) - room, 0) for ids in whole]


def _stored_tokenizer(checkpoint: Checkpoint) -> Any:
    """tokenizer.json, if it is the whole truth. Importing transformers takes seconds."""
    path, config = checkpoint.find("tokenizer.json"), checkpoint.find("tokenizer_config.json")
    if path is None:
        return None
    tokenizer, settings = Tokenizer.from_file(str(path)), read_json(config) if config else {}
    overrides = {
        "lowercase": settings.get("do_lower_case"),
        "strip_accents": settings.get("strip_accents"),
        "handle_chinese_chars": settings.get("tokenize_chinese_chars"),
    }
    agrees = all(
        value is None or getattr(tokenizer.normalizer, name, value) == value
        for name, value in overrides.items()
    )
    return tokenizer if agrees else None


def _converted_tokenizer(checkpoint: Checkpoint) -> Any:
    if not (checkpoint.find("vocab.txt") or checkpoint.find("tokenizer.json")):
        raise InputError(
            f"{checkpoint.name} has no tokenizer. Add its tokenizer.json or vocab.txt."
        )
    import transformers

    typed = "model_type" in checkpoint.settings
    kind = transformers.AutoTokenizer if typed else transformers.BertTokenizer
    return kind.from_pretrained(
        checkpoint.name, revision=checkpoint.revision, trust_remote_code=False
    ).backend_tokenizer
