"""The unit of follow-up times: how a column shows it, and how a time is written in it."""

import re
from collections.abc import Iterable

from common_jax.data.columns.dates import days_in
from common_jax.data.columns.names import name_in_words
from common_jax.errors import InputError

UNITS = ("minutes", "hours", "days", "weeks", "months", "years")

# A number before it, as in death_30_days, makes the unit that of a limit.
_NAMED = re.compile(rf"(?<![a-z\d])(?<!\d[\W_])({'|'.join(UNITS)})(?![a-z])")


def check_unit(unit: str | None) -> str:
    """One of `UNITS`, or "" for none."""
    found = unit.strip().casefold().removesuffix("s") + "s" if unit else ""
    if found not in ("", *UNITS):
        raise InputError(f"time_unit must be one of {', '.join(UNITS)}, not {unit!r}.")
    return found


def shown_unit(name: object, cells: Iterable[str]) -> str:
    """The unit of a column's numbers, if its cells or its name say. Durations are read as days."""
    if any(":" not in cell and days_in(cell) for cell in set(cells)):
        return "days"
    named = set(_NAMED.findall(name_in_words(name)))
    return named.pop() if len(named) == 1 else ""


def unit_ratio(unit: str, wanted: str) -> float:
    """What turns times in `unit` into the `wanted` one. It is 1 unless both are known."""
    if not unit or not wanted or unit == wanted:
        return 1.0
    return _days(unit) / _days(wanted)


def written_time(time: float, unit: str) -> str:
    """A time for a reader, as "5 years" for 1,826 days, or "time 20" if the unit is unknown."""
    if not unit:
        return f"time {time:,.6g}"
    years = time * unit_ratio(unit, "years")
    if unit in ("days", "weeks", "months") and years > 0.9 and abs(years / round(years) - 1) < 1e-3:
        time, unit = round(years), "years"
    return f"{time:,.6g} {unit.removesuffix('s') if time == 1 else unit}"


def _days(unit: str) -> float:
    days = days_in(f"1 {unit}")
    assert days is not None
    return days
