"""Atomic propositions from a language model, as in THCM-CAL's first stage."""

from collections.abc import Sequence
from typing import Any

from common_jax.errors import UserError
from common_jax.language_model.client import Client, Failure, Request, summarise
from common_jax.language_model.replies import object_schema
from common_jax.language_model.settings import Settings

_INSTRUCTIONS = (
    "Split the section of a clinical note into atomic propositions, in the order of the text. "
    "Each states one clinical fact in a few words, and can be understood alone. Keep a negation, "
    "a doubt or a relative with its finding. Add nothing that the text does not say. Reply with "
    'JSON alone: {"propositions": [...]}.'
)
_EXAMPLE = (
    "Present illness: Black stools for two days, with no fever or vomiting.",
    {"propositions": ["Black stools for two days", "No fever", "No vomiting"]},
)
_SCHEMA = object_schema({"propositions": {"type": "array", "items": {"type": "string"}}})


class ExtractionError(UserError):
    """Some sections got no valid reply. Going on would treat them as saying nothing."""


class LanguageModelExtractor:
    """An `Extractor` that makes one call a section. Its arguments are those of `Settings`."""

    def __init__(self, **settings: Any) -> None:
        self._client = Client(Settings(**settings))
        self.name = f"llm:{self._client.settings.model}"
        if effort := self._client.settings.reasoning_effort:
            self.name += f" with reasoning_effort={effort}"

    def __repr__(self) -> str:
        return f"LanguageModelExtractor(model={self._client.settings.model!r})"

    def __call__(self, sections: Sequence[str]) -> list[list[str]]:
        requests = (Request(_INSTRUCTIONS, _EXAMPLE, section, _SCHEMA) for section in sections)
        replies = self._client.ask(requests, len(sections))
        failed = [n for n, reply in enumerate(replies) if isinstance(reply, Failure)]
        if failed:
            raise ExtractionError(
                f"The language model gave no valid propositions for {len(failed):,} of "
                f"{len(sections):,} sections: {summarise(replies[n] for n in failed)}. The first "
                f"has {len(sections[failed[0]]):,} characters. The other replies are cached: raise "
                "attempts, timeout or the server's context length, and run again."
            )
        return [[" ".join(text.split()) for text in reply["propositions"]] for reply in replies]
