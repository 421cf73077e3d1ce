"""How a sentence-transformers checkpoint asks for its texts to be given."""

import re
from typing import NamedTuple

from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.errors import InputError

MODULE_SETTINGS = "sentence_bert_config.json"
MODEL_SETTINGS = "config_sentence_transformers.json"
# These were trained with a prompt, which only their model cards state. A folder may keep the name.
_E5 = re.compile(r"\be5-(small|base|large)(-v2|-unsupervised)?(/snapshots/\w+)?$")


class Usage(NamedTuple):
    """What `SentenceTransformer.encode` does to a text when it is given no options.

    Attributes:
        prompt: goes directly before the text, with no space added; "" if there is none.
        max_tokens: the longest segment, with the prompt and the special tokens; None if unstated.
    """

    prompt: str
    max_tokens: int | None


def read_usage(checkpoint: Checkpoint) -> Usage:
    """Only the prompt that `default_prompt_name` names counts. A caller must ask for others."""
    if checkpoint.usage is not None:
        return Usage(*checkpoint.usage)
    limit = checkpoint.optional_settings(MODULE_SETTINGS).get("max_seq_length")
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise InputError(
            f"{checkpoint.name} has max_seq_length = {limit!r} in its {MODULE_SETTINGS}. Make it a "
            "positive integer, or null."
        )
    settings = checkpoint.optional_settings(MODEL_SETTINGS)
    prompts, name = settings.get("prompts") or {}, settings.get("default_prompt_name")
    prompt = (prompts.get(str(name)) or "") if isinstance(prompts, dict) else None
    if not isinstance(prompt, str):
        raise InputError(
            f"The prompts in the {MODEL_SETTINGS} of {checkpoint.name} must map names to texts. "
            "Use the checkpoint's own file."
        )
    return Usage(prompt or ("query: " if _E5.search(checkpoint.name) else ""), limit)
