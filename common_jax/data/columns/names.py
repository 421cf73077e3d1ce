"""Columns' names as words, from which a reader can tell what they hold."""

import re


def name_in_words(name: object) -> str:
    """In lower case, with a space where the case parted two words, as in "followUpDays"."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()
