"""Warns when a backbone's vocabulary lacks much of a component's text."""

import logging

logger = logging.getLogger(__name__)

# Stray symbols in a language that the vocabulary has stay far below this.
_WORRYING_SHARE = 0.2


class UnknownTokens:
    """Warns once for each lead. A warning holds counts and the lead, and none of the text."""

    def __init__(self, model: str) -> None:
        self._model, self._warned = model, set[str]()

    def check(self, lead: str, texts: int, unknown: int, tokens: int) -> None:
        """Of the `tokens` in so many distinct `texts` after `lead`, some are `unknown`."""
        if unknown <= _WORRYING_SHARE * tokens or lead in self._warned:
            return
        self._warned.add(lead)
        component = f" of {lead.removesuffix(':')!r}" if lead else ""
        logger.warning(
            f"{self._model} reads {unknown / tokens:.0%} of the tokens in {texts:,} distinct "
            f"text(s){component} as unknown, and cannot tell those apart. Use a backbone whose "
            "vocabulary has their script, such as "
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
        )
