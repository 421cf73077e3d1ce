"""Categories that are bands of a number, such as "<=20", "20-50" and ">50"."""

import operator
import re
from collections.abc import Iterable, Sequence

import pandas as pd

from common_jax.privacy import FEWEST_PATIENTS

_NUMBER = r"(\d+(?:\.\d+)?)"
_BOUND = re.compile(rf"([<>]=?|[≤≥]) ?{_NUMBER}")
_AND_OVER = re.compile(rf"{_NUMBER} ?\+")
_RANGE = re.compile(rf"([\[(]?){_NUMBER} ?(?:-|\N{{EN DASH}}|to|, ) ?{_NUMBER}([\])]?)")
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def find_bands(cells: pd.Series) -> list[str]:
    """A column's common values, if it has nothing but bands."""
    counts = cells[cells != ""].value_counts()
    if len(counts) < 2 or not all(map(_limits, counts.index)):
        return []
    return sorted(counts.index[counts >= FEWEST_PATIENTS])


def in_bands(cells: Iterable[str], bands: Sequence[str]) -> list[str]:
    """The cells, with each bare number as the band that holds it, if only one does.

    "<=20" says where 20 belongs and "20-50" does not, so it goes to the first.
    """
    limits = {band: _limits(band) for band in bands}

    def band_of(text: str) -> str:
        if not re.fullmatch(_NUMBER, text):
            return text
        holding = [
            x for x in bands if all(_SIGNS[sign](float(text), end) for sign, end in limits[x])
        ]
        if len(holding) > 1:
            holding = [band for band in holding if not (band[0] + band[-1]).isdecimal()]
        return holding[0] if len(holding) == 1 else text

    return [band_of(text) for text in cells]


def _limits(band: str) -> list[tuple[str, float]]:
    """What a number must meet to lie in a band; nothing for text that is no band."""
    if found := _BOUND.fullmatch(band):
        return [(found[1].replace("≤", "<=").replace("≥", ">="), float(found[2]))]
    if found := _AND_OVER.fullmatch(band):
        return [(">=", float(found[1]))]
    if (found := _RANGE.fullmatch(band)) and float(found[2]) < float(found[3]):
        signs = ">" if found[1] == "(" else ">=", "<" if found[4] == ")" else "<="
        return list(zip(signs, map(float, found.group(2, 3)), strict=True))
    return []
