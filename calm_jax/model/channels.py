"""Which of a model's channels read each kind of component."""

from collections.abc import Collection

CHANNELS = ("numbers", "words", "language")

# For each kind, its channels in order of preference: the first group that a model has any of.
_PREFERRED = {
    **dict.fromkeys(("number", "date", "duration"), (("numbers",), ("words", "language"))),
    "category": (("words",), ("language",)),
    "text": (("words", "language"),),
    "constant": (),
}


def channels_of(kind: str, channels: Collection[str]) -> tuple[str, ...]:
    """Those of a model's `channels` that read a component of this kind."""
    groups = (tuple(each for each in group if each in channels) for group in _PREFERRED[kind])
    return next((group for group in groups if group), ())
