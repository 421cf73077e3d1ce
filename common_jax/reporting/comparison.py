"""How a difference between two models is worded. One that is within chance is called level."""

from collections.abc import Mapping
from typing import Any


def is_level(gap: Mapping[Any, float], digits: int = 3) -> bool:
    """Whether the interval from `low` to `high` holds zero, as it is shown to so many digits.

    Without an interval, nothing tells the difference from chance.
    """
    low, high = (round(gap.get(end, 0.0), digits) for end in ("low", "high"))
    return not (low > 0 or high < 0)


def with_interval(gap: Mapping[Any, float], digits: int = 3, label: str = "") -> str:
    """A `difference` and any interval, as in "+0.012 (-0.004 to +0.030)". `label` leads that."""
    shown = {key: f"{gap[key]:+z.{digits}f}" for key in ("difference", "low", "high") if key in gap}
    ends = f" ({label}{shown['low']} to {shown['high']})" if "low" in shown else ""
    return shown["difference"] + ends


def table_cell(gap: Mapping[Any, float], digits: int = 3) -> str:
    """`with_interval`, and the word "level" if that applies."""
    return with_interval(gap, digits) + ", level" * is_level(gap, digits)
